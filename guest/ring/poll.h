/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/*
 * Who notices completions. Each vCPU looks after the requests that it submitted, by the first of
 * these that applies:
 *
 * 1. A task that is about to wait spins in place, and never sleeps.
 * 2. A task that keeps submitting collects the answers as they add up.
 * 3. A thread of idle priority polls while the submitter sleeps.
 * 4. When the vCPU turns to other work, or a request is very late, the requests are "covered":
 *    by the device's interrupt, or in strict mode by a timer.
 * 5. A watchdog on the tick catches a submitter that neither sleeps nor submits.
 */
#ifndef PVFS_RING_POLL_H
#define PVFS_RING_POLL_H

#include "queue.h"

int pvfs_poll_init(void);
void pvfs_poll_exit(void);

/*
 * `queue` is this vCPU's, so preemption is off. The request will be finished whatever the caller
 * does next, and soonest if it calls one of the functions below.
 */
void pvfs_submit(struct pvfs_queue *queue, struct pvfs_request *request);

/* The caller is about to wait for all that it has submitted. */
void pvfs_poll_in_place(void);

/* The caller has other things to do, or may not spin. */
void pvfs_poll_later(void);

/* One look for the caller's requests, from a polling loop of its own. */
void pvfs_poll_once(void);

#endif

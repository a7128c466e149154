/* SPDX-License-Identifier: BSD-3-Clause */
/* What a thread's requests are waiting for, so that it can tell whether it may sleep. */
#pragma once

struct pvfs_waits {
	unsigned int polled;	 /* in bases whose answers only polling finds */
	unsigned int in_uring;	 /* its descriptor becomes readable */
	unsigned int on_threads; /* they come back by a message */
	unsigned int steps;	 /* grows as any of them starts or ends */
};

extern _Thread_local struct pvfs_waits pvfs_waits;

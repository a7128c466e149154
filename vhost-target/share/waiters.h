/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The requests that wait for a lock or a mapping. A waiter has no thread, and no pointer into the
 * guest: it is read from its ring for each try. All here is the leader's.
 */
#pragma once

#include "job.h"

bool waiters_have_room(const struct job *job);

/* Sets the time of its next try. The job stays the caller's to free, once it is removed. */
void waiters_add(struct job *job);
void waiters_remove(struct job *job);

/* They are linked in the order of their next tries. */
struct job *waiters_first(void);

/* The first whose queue is running, or NULL. */
struct job *waiters_next_to_try(void);

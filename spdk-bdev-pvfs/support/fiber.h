/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Coroutines on SPDK's application thread, for management and metadata: long series of steps that
 * each wait for I/O, and read best in order. A fiber runs until it waits, so what it shares with
 * the rest of that thread needs no lock except across a wait. Guests' requests never use one.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "spdk/queue.h"

/* `run` begins after the caller returns to the reactor. Returns 0 or -ENOMEM. */
int fiber_start(void (*run)(void *), void *argument);

/* One result, for one fiber. Zeros make a new one, and waiting makes it new again. */
struct waiter {
	struct fiber *fiber;
	bool done;
	int result;
	STAILQ_ENTRY(waiter) link;
};

/* On the application thread, before or during the wait. It has the shape of SPDK's callbacks. */
void waiter_done(void *waiter, int result);
int waiter_wait(struct waiter *waiter);

/* Gives -ETIMEDOUT if no result comes in time. */
int waiter_wait_for(struct waiter *waiter, uint64_t microseconds);

void fiber_sleep(uint64_t microseconds);

/* For long computations: lets the reactor's other work have a turn, if this one has lasted 50 µs.
 */
void fiber_pace(void);

/* The longest that any fiber has held the reactor since the last call. */
uint64_t fiber_take_longest_turn_us(void);

/* Counts work on the application thread that no fiber does: see pvfs_management_steps(). */
void management_step(void);

/* Runs a function that blocks on a thread of its own, and waits for its result. */
int fiber_offload(int (*function)(void *), void *argument);

/* First come, first served. */
struct fiber_lock {
	bool held;
	STAILQ_HEAD(, waiter) waiters;
};

void fiber_lock_init(struct fiber_lock *lock);
void fiber_lock(struct fiber_lock *lock);
void fiber_unlock(struct fiber_lock *lock);

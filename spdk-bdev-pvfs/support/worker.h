/* SPDX-License-Identifier: BSD-3-Clause */
/* A fiber that does one kind of work whenever it is woken. For the application thread. */
#pragma once

#include "fiber.h"

/* Zeros make one that has not started. It remembers a wake-up from before its start. */
struct worker {
	void (*work)(void *context);
	void *context;
	struct waiter woken, ended;
	struct spdk_poller *timer;
	bool is_working;
	bool is_stopping; /* long work should look at this */
};

int worker_start(struct worker *worker, void (*work)(void *), void *context);
/* For a fiber: waits for the work that is under way. */
void worker_stop(struct worker *worker);

/* Whether work is under way, or about to begin. */
bool worker_is_busy(const struct worker *worker);

/* The work begins anew after this call. */
void worker_wake(struct worker *worker);
/* An earlier timer stays. */
void worker_wake_in(struct worker *worker, uint64_t microseconds);

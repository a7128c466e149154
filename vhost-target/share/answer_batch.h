/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * When to show a queue's answers to the stock driver. Each interrupt costs it two task switches,
 * and we answer faster than it submits, so a task with many requests under way would take one for
 * each. Its answers are therefore shown in batches.
 *
 * A request does not say whether its task waits for it. So now and then an answer is held for a
 * moment, and what the task submits meanwhile sets the size of the batches. This has no clock.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* It starts as zeros. */
struct answer_batch {
	unsigned int held; /* answers that the guest has not been shown */
	uint64_t due_ns;   /* when to show those, if no more come */

	/* The rest is answer_batch.c's. */
	uint32_t task;
	unsigned int size, until_trial, misses, largest_miss;
	uint64_t answered_ns, gap_ns;
};

/* An answer to a request that may be asynchronous. Returns true if all are to be shown now. */
bool answer_batch_add(struct answer_batch *batch, uint32_t task, uint64_t now_ns);

/* They are shown before the batch is full: it is due, or another kind of answer has come. */
void answer_batch_cut(struct answer_batch *batch);

/* SPDX-License-Identifier: BSD-3-Clause */
#include "answer_batch.h"

#include <sys/param.h>

#define MAX_SIZE 16U
/* A task that does wait loses about two requests' time in each trial. */
#define BATCHES_BETWEEN_TRIALS 128
#define MISSES_BEFORE_SHRINKING 3
#define SHORTEST_WAIT_NS 10000
#define LONGEST_WAIT_NS 400000

static void set_size(struct answer_batch *batch, unsigned int size)
{
	batch->size = size;
	batch->until_trial = BATCHES_BETWEEN_TRIALS;
	batch->held = batch->misses = batch->largest_miss = 0;
}

void answer_batch_cut(struct answer_batch *batch)
{
	if (!batch->held)
		return;
	batch->largest_miss = MAX(batch->largest_miss, batch->held);
	batch->held = 0;
	if (!batch->until_trial || ++batch->misses == MISSES_BEFORE_SHRINKING)
		set_size(batch, batch->largest_miss);
}

bool answer_batch_add(struct answer_batch *batch, uint32_t task, uint64_t now_ns)
{
	bool follows_another = batch->held && task != batch->task;
	uint64_t gap_ns = MIN(now_ns - batch->answered_ns, LONGEST_WAIT_NS);

	batch->gap_ns = (3 * batch->gap_ns + gap_ns) / 4;
	batch->answered_ns = now_ns;
	batch->task = task;
	/* The other task may be waiting. */
	if (follows_another) {
		answer_batch_cut(batch);
		return true;
	}
	if (++batch->held < (batch->until_trial ? batch->size : MAX_SIZE)) {
		batch->due_ns =
			now_ns + MIN(MAX(2 * batch->gap_ns, SHORTEST_WAIT_NS), LONGEST_WAIT_NS);
		return false;
	}
	if (!batch->until_trial)
		set_size(batch, MAX_SIZE);
	batch->until_trial -= batch->size < MAX_SIZE;
	batch->held = batch->misses = batch->largest_miss = 0;
	return true;
}

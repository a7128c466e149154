/* SPDX-License-Identifier: BSD-3-Clause */
#include "pass.h"

#include "envelope.h"
#include "pool/check.h"
#include "pool/log.h"
#include "spdk/env.h"
#include "volume/counters.h"
#include "volume/vm.h"

#define MOST_FINDINGS 262144

static int open_on_mirror(struct pass *pass, bool is_job, struct pvfs_error *error)
{
	struct layer *layer = &pass->stack->mirror->for_passes;
	struct pvfs_counters *counters = is_job ? counters_create() : NULL;

	if (counters) {
		if (dispatcher_open(&pass->dispatcher, layer,
				    flow_drive_name(pass->stack->for_jobs.flow), vm_job_tenant(),
				    counters, error))
			return error->code;
		layer = &pass->dispatcher.layer;
	}
	pass->channel = counters || !is_job ? layer->open_channel(layer) : NULL;
	return pass->channel ? 0 : pvfs_fail(error, -ENOMEM, "out of memory");
}

int pass_open(struct pass *pass, struct pool_stack *stack, bool is_job, bool overwrites, int source,
	      struct pvfs_error *error)
{
	*pass = (struct pass){ .stack = stack };
	if (stack->mirror) {
		stack->mirror->pass =
			(struct mirror_pass){ overwrites, source, findings_add, &pass->findings };
		return open_on_mirror(pass, is_job, error);
	}
	pass->scratch = spdk_dma_malloc(MIRROR_CHUNK_BYTES, BLOCK_BYTES, NULL);
	return pass->scratch ? 0 : pvfs_fail(error, -ENOMEM, "SPDK is out of memory");
}

void pass_close(struct pass *pass)
{
	io_group_wait(&pass->group);
	if (pass->channel)
		pass->channel->close(pass->channel);
	dispatcher_close(&pass->dispatcher);
	if (pass->dispatcher.counters)
		counters_put(pass->dispatcher.counters);
	spdk_dma_free(pass->scratch);
	free(pass->findings.places.items);
}

static bool is_header_place(uint64_t place)
{
	return place == header_places[0] || place == header_places[1];
}

/* Of a header's place only the first block counts. The mirror's labels follow it. */
struct run pass_next_run(struct pool_stack *stack, uint64_t offset)
{
	const struct space *space = space_of(stack->pool);
	uint64_t first = stack_pool_offset(stack) / CLUSTER_BYTES;
	uint64_t place = (offset + CLUSTER_BYTES - 1) / CLUSTER_BYTES;

	for (; place < first; place++) {
		if (is_header_place(place))
			return (struct run){ place * CLUSTER_BYTES, BLOCK_BYTES };
	}
	for (place -= first; place < space->places && !space_references(space, place); fiber_pace())
		place = space_skip_free(space, place);

	struct run run = { (first + place) * CLUSTER_BYTES, 0 };

	if (is_header_place(place))
		return (struct run){ run.offset, BLOCK_BYTES };
	while (place < space->places && space_references(space, place) && !is_header_place(place) &&
	       (!run.length || (run.offset + run.length) % MIRROR_CHUNK_BYTES)) {
		run.length += CLUSTER_BYTES;
		place++;
	}
	return run;
}

static void find_unreadable(struct pass *pass, struct run run)
{
	struct pool_stack *stack = pass->stack;

	for (uint64_t at = run.offset; at < run.offset + run.length && !stack->is_interrupted;
	     at += BLOCK_BYTES) {
		if (io_do(stack->pool->job_channel, PVFS_OP_READ, at - stack_pool_offset(stack),
			  BLOCK_BYTES, pass->scratch))
			findings_add(&pass->findings, at, FOUND_UNREADABLE);
	}
}

static void wait_for_reads(struct pass *pass)
{
	bool has_failed = io_group_wait(&pass->group);

	for (unsigned int i = 0; i < pass->read_count && has_failed; i++)
		find_unreadable(pass, pass->reads[i]);
	pass->read_count = 0;
}

void pass_submit(struct pass *pass, struct run run)
{
	struct pool_stack *stack = pass->stack;

	if (pass->channel) {
		io_group_wait_until(&pass->group, PASS_DEPTH - 1);
		io_group_submit(&pass->group, pass->channel, PVFS_OP_WRITE_ZEROES, run.offset,
				run.length, NULL);
	} else if (run.offset >= stack_pool_offset(stack)) {
		if (pass->read_count == PASS_DEPTH)
			wait_for_reads(pass);
		pass->reads[pass->read_count++] = run;
		io_group_submit(&pass->group, stack->pool->job_channel, PVFS_OP_READ,
				run.offset - stack_pool_offset(stack), run.length, pass->scratch);
	}
	fiber_pace();
}

int pass_wait(struct pass *pass, struct pvfs_error *error)
{
	if (!pass->channel)
		wait_for_reads(pass);

	int rc = io_group_wait(&pass->group);

	return rc ? pvfs_fail(error, rc, "I/O on pool '%s' failed: %s", pass->stack->name,
			      pool_failure_text(rc)) :
		    0;
}

bool pass_is_full(const struct pass *pass)
{
	return pass->findings.places.count >= MOST_FINDINGS ||
	       (pass->channel && pass->group.status);
}

int pass_repair_metadata(struct pass *pass, struct pvfs_error *error)
{
	if (!pass->findings.has_metadata)
		return 0;
	pass->findings.has_metadata = false;
	if (stack_is_encrypted(pass->stack) && envelope_write(pass->stack, error))
		return error->code;
	return pool_repair(pass->stack->pool, error);
}

int pass_check_wanted(const struct pass *pass, const struct job *job, struct pvfs_error *error)
{
	if (job->is_cancelled)
		return (*error = job_cancelled).code;
	if (pass->stack->is_interrupted)
		return pvfs_fail(error, -ECANCELED, "its pool was closed, or its drives changed");
	return 0;
}

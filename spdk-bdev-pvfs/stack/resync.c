/* SPDX-License-Identifier: BSD-3-Clause */
#include "resync.h"

#include "pass.h"

/* After so much, the regions that are done stay so through a restart. */
#define PROGRESS_BYTES (UINT64_C(1) << 30)

struct resync {
	struct pass pass;
	struct mirror *mirror;
	struct affected_list affected;
	uint64_t unreadable;
	uint64_t done_until; /* the regions before this offset have been declared alike */
};

static void submit_metadata(void *context, uint64_t place, uint16_t blocks)
{
	struct pass *pass = context;
	const struct mirror *mirror = pass->stack->mirror;
	uint64_t offset = place * CLUSTER_BYTES;

	/* A whole place, since the log's end may lie further on in the other half. */
	if (mirror->unsynced[region_of(mirror, offset)])
		pass_submit(pass, (struct run){ offset, pass_next_run(pass->stack, offset).length ==
									BLOCK_BYTES ?
								BLOCK_BYTES :
								CLUSTER_BYTES });
}

int resync_metadata(struct pool_stack *stack, struct pvfs_error *error)
{
	struct pass pass;
	int rc = pass_open(&pass, stack, false, true, -1, error);

	if (!rc) {
		stack_for_each_metadata(stack, submit_metadata, &pass);
		rc = pass_wait(&pass, error);
	}
	pass_close(&pass);
	return rc;
}

static struct run next_unsynced(struct pool_stack *stack, uint64_t offset)
{
	const struct mirror *mirror = stack->mirror;
	struct run run;

	while ((run = pass_next_run(stack, offset)).length &&
	       !mirror->unsynced[region_of(mirror, run.offset)]) {
		offset = ((run.offset >> mirror->region_shift) + 1) << mirror->region_shift;
		fiber_pace();
	}
	return run;
}

/* In a mirror that has grown, a region lies in several parts of it, and is done with the last. */
static void declare_alike(struct resync *resync, uint64_t until)
{
	struct mirror *mirror = resync->mirror;
	uint64_t size = UINT64_C(1) << mirror->region_shift, end = stack_end(resync->pass.stack);

	for (; resync->done_until + size <= until; resync->done_until += size) {
		if (resync->done_until + MIRROR_REGIONS * size >= end)
			mirror_region_is_alike(mirror, region_of(mirror, resync->done_until));
	}
}

static int check_paired(const struct resync *resync, struct pvfs_error *error)
{
	return mirror_has_both(resync->mirror) ?
		       0 :
		       pvfs_fail(error, -EIO, "one of the two drives has left the mirror");
}

/*
 * A block that the only current half cannot read must go on giving an error. The other half would
 * answer with rubbish, so it never becomes current while a volume has such a block.
 */
static int take_stock(struct resync *resync, uint64_t until, struct pvfs_error *error)
{
	struct pass *pass = &resync->pass;

	if (pass_wait(pass, error) || check_paired(resync, error))
		return error->code;
	if (current_in(resync->mirror->roles) != BOTH_HALVES) {
		findings_keep_owned(&pass->findings, pass->stack, &resync->affected);
		resync->unreadable += findings_count(&pass->findings, FOUND_UNREADABLE);
	}
	pass->findings.places.count = 0;
	if (pass_repair_metadata(pass, error))
		return error->code;
	if (!resync->unreadable)
		declare_alike(resync, until);
	return 0;
}

static int copy_all(struct resync *resync, struct job *job, struct pvfs_error *error)
{
	struct pool_stack *stack = resync->pass.stack;
	uint64_t next_stock = PROGRESS_BYTES;
	struct run run = { 0 };

	for (; (run = next_unsynced(stack, run.offset + run.length)).length; fiber_pace()) {
		if (pass_check_wanted(&resync->pass, job, error))
			return error->code;
		job->total_bytes += run.length;
	}
	for (run = (struct run){ 0 };
	     (run = next_unsynced(stack, run.offset + run.length)).length;) {
		if (pass_check_wanted(&resync->pass, job, error) || check_paired(resync, error))
			return error->code;
		if (job->done_bytes >= next_stock || pass_is_full(&resync->pass)) {
			if (take_stock(resync, run.offset, error))
				return error->code;
			next_stock = job->done_bytes + PROGRESS_BYTES;
		}
		pass_submit(&resync->pass, run);
		job->done_bytes += run.length;
		if (job->done_bytes > job->total_bytes)
			job->total_bytes = job->done_bytes;
	}
	return take_stock(resync, 0, error);
}

static int finish(struct resync *resync, struct pvfs_error *error)
{
	char names[256];

	if (resync->unreadable) {
		affected_describe(&resync->affected, names, sizeof(names));
		return pvfs_fail(
			error, -EIO,
			"the only drive with all the data cannot read %lu blocks of %s: overwrite or delete those, and attach the other drive again",
			resync->unreadable, names);
	}
	for (unsigned int region = 0; region < MIRROR_REGIONS; region++)
		mirror_region_is_alike(resync->mirror, region);
	return mirror_finish_sync(resync->mirror, error);
}

int resync_run(struct pool_stack *stack, struct pvfs_error *error)
{
	struct resync resync = { .mirror = stack->mirror };
	int rc = pass_open(&resync.pass, stack, true, true, -1, error);

	if (!rc)
		rc = copy_all(&resync, &stack->resync_job, error);
	pass_close(&resync.pass);
	return rc ?: finish(&resync, error);
}

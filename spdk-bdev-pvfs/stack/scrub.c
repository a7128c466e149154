/* SPDX-License-Identifier: BSD-3-Clause */
#include "scrub.h"

#include "pass.h"
#include "spdk/log.h"

/* After so much, a restart goes on from there. */
#define PROGRESS_BYTES (UINT64_C(64) << 30)

struct scrub {
	struct pass pass;
	uint64_t blocks[FINDING_KINDS];
	bool had_both;
};

static int save_record(struct pool_stack *stack, struct pvfs_error *error)
{
	int rc = stack->mirror ? mirror_save_scrub(stack->mirror) : 0;

	return rc ? pvfs_fail(error, rc, "cannot write to pool '%s'", stack->name) : 0;
}

/* A block that was nobody's when it differed may have been written since. */
static int compare_again(struct pass *pass, struct pvfs_error *error)
{
	for (size_t i = 0; i < pass->findings.places.count; i++, fiber_pace()) {
		struct finding *finding = &pass->findings.places.items[i];
		uint64_t offset = finding->place * CLUSTER_BYTES;

		if (!finding->blocks[FOUND_DIFFERING])
			continue;
		finding->blocks[FOUND_DIFFERING] = 0;
		pass_submit(pass, (struct run){ offset, CLUSTER_BYTES });
	}
	return pass_wait(pass, error);
}

static int take_stock(struct scrub *scrub, struct pvfs_error *error)
{
	struct pass *pass = &scrub->pass;

	if (pass_wait(pass, error))
		return error->code;
	if (findings_count(&pass->findings, FOUND_DIFFERING)) {
		findings_keep_owned(&pass->findings, pass->stack, NULL);
		if (compare_again(pass, error))
			return error->code;
	}
	findings_keep_owned(&pass->findings, pass->stack, &pass->stack->affected);
	for (int kind = 0; kind < FINDING_KINDS; kind++)
		scrub->blocks[kind] += findings_count(&pass->findings, kind);
	pass->findings.places.count = 0;

	struct scrub_record *record = stack_scrub_record(pass->stack);

	if (pass->stack->mirror && mirror_flush(pass->stack->mirror))
		return pvfs_fail(error, -EIO, "cannot flush pool '%s'", pass->stack->name);
	/* From now on reads must not take turns, also if this scrub never ends. */
	if (scrub->blocks[FOUND_DIFFERING] > record->differing) {
		record->differing = scrub->blocks[FOUND_DIFFERING];
		if (save_record(pass->stack, error))
			return error->code;
	}
	return pass_repair_metadata(pass, error);
}

static int check_wanted(const struct scrub *scrub, struct pvfs_error *error)
{
	const struct pool_stack *stack = scrub->pass.stack;

	if (scrub->had_both && !mirror_has_both(stack->mirror))
		return pvfs_fail(error, -ECANCELED, "one of the two drives has left the mirror");
	return pass_check_wanted(&scrub->pass, &stack->scrub_job, error);
}

/* The names are only in memory, so a restart must come upon those blocks again. */
static int note_progress(struct scrub *scrub, uint64_t offset, struct pvfs_error *error)
{
	if (scrub->blocks[FOUND_DIFFERING] || scrub->blocks[FOUND_UNREADABLE])
		return 0;
	stack_scrub_record(scrub->pass.stack)->goes_on_at = offset + 1;
	return save_record(scrub->pass.stack, error);
}

static int read_all(struct scrub *scrub, struct pvfs_error *error)
{
	struct pool_stack *stack = scrub->pass.stack;
	struct job *job = &stack->scrub_job;
	struct run run = { (stack_scrub_record(stack)->goes_on_at ?: 1) - 1, 0 };
	uint64_t next_stock = PROGRESS_BYTES;

	job->total_bytes = space_of(stack->pool)->used * CLUSTER_BYTES;
	if (note_progress(scrub, run.offset, error))
		return error->code;
	while ((run = pass_next_run(stack, run.offset + run.length)).length) {
		if (check_wanted(scrub, error))
			return error->code;
		if (job->done_bytes >= next_stock || pass_is_full(&scrub->pass)) {
			if (take_stock(scrub, error) || check_wanted(scrub, error) ||
			    note_progress(scrub, run.offset, error))
				return error->code;
			next_stock = job->done_bytes + PROGRESS_BYTES;
		}
		pass_submit(&scrub->pass, run);
		job->done_bytes += run.length;
		if (job->done_bytes > job->total_bytes)
			job->total_bytes = job->done_bytes;
	}
	return take_stock(scrub, error) ?: check_wanted(scrub, error);
}

static int finish(struct scrub *scrub, struct pool_stack *stack, struct pvfs_error *error)
{
	struct scrub_record *record = stack_scrub_record(stack);
	/* With one drive, nothing has been learnt of the differences that an earlier one found. */
	uint64_t differing = scrub->had_both ? scrub->blocks[FOUND_DIFFERING] : record->differing;
	char names[256];

	*record = (struct scrub_record){ .ended_at = (uint64_t)time(NULL),
					 .repaired = scrub->blocks[FOUND_REPAIRED],
					 .differing = differing,
					 .unreadable = scrub->blocks[FOUND_UNREADABLE] };
	if (save_record(stack, error))
		return error->code;
	if (record->repaired)
		SPDK_WARNLOG("the scrub of pool %s has repaired %lu unreadable blocks\n",
			     stack->name, record->repaired);
	if (!scrub->blocks[FOUND_DIFFERING] && !record->unreadable)
		return 0;
	affected_describe(&stack->affected, names, sizeof(names));
	return pvfs_fail(error, -EIO,
			 "%lu blocks cannot be read and %lu differ between the drives, in %s",
			 record->unreadable, scrub->blocks[FOUND_DIFFERING], names);
}

int scrub_run(struct pool_stack *stack, struct pvfs_error *error)
{
	struct scrub scrub = { .had_both = stack->mirror &&
					   current_in(stack->mirror->roles) == BOTH_HALVES };
	int rc = pass_open(&scrub.pass, stack, true, stack->trusted_half >= 0, stack->trusted_half,
			   error);

	stack->affected.count = 0;
	stack->affected.has_more = false;
	if (!rc)
		rc = read_all(&scrub, error);
	pass_close(&scrub.pass);
	if (rc && stack->scrub_job.is_cancelled) {
		stack_scrub_record(stack)->goes_on_at = 0;
		save_record(stack, &(struct pvfs_error){ 0 });
	}
	return rc ?: finish(&scrub, stack, error);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "upkeep.h"

#include "resync.h"
#include "scrub.h"
#include "spdk/log.h"

#define POLL_US 500
#define LOOK_AT_CLOCK_EVERY_US 1000000

/* After a scrub on the timer could not come to its end. */
#define SCRUB_RETRY_S 3600

static void work(void *context)
{
	struct pool_stack *stack = context;
	struct pvfs_error error;

	if (stack->resync_job.id) {
		int rc = resync_run(stack, &error);

		if (!rc)
			SPDK_NOTICELOG("the drives of pool %s are alike\n", stack->name);
		job_end(&stack->resync_job, rc ? &error : NULL);
		worker_wake(&stack->pool->wiper);
	}
	if (stack->scrub_job.id) {
		int rc = scrub_run(stack, &error);

		if (stack->scrub_job.is_cancelled)
			stack->scrub_not_before = (uint64_t)time(NULL) + stack->scrub_interval_s;
		else if (rc && rc != -ECANCELED && stack_scrub_record(stack)->goes_on_at)
			stack->scrub_not_before = (uint64_t)time(NULL) + SCRUB_RETRY_S;
		job_end(&stack->scrub_job, rc ? &error : NULL);
	}
}

uint64_t upkeep_resync(struct pool_stack *stack)
{
	if (stack->mirror && mirror_needs_sync(stack->mirror) && !stack->resync_job.id) {
		job_begin(&stack->resync_job,
			  stack->mirror->roles & ROLES_SETTLING ? "resync" : "rebuild", stack->name,
			  stack->name);
		worker_wake(&stack->upkeep);
	}
	return stack->resync_job.id;
}

static void begin_scrub(struct pool_stack *stack, int trusted_half)
{
	stack->trusted_half = trusted_half;
	job_begin(&stack->scrub_job, "scrub", stack->name, stack->name);
	worker_wake(&stack->upkeep);
}

int upkeep_scrub(struct pool_stack *stack, const struct member *trusted, uint64_t *job,
		 struct pvfs_error *error)
{
	if (stack->scrub_job.id || stack->resync_job.id)
		return pvfs_fail(error, -EBUSY, "pool '%s' is busy with job %lu", stack->name,
				 stack->scrub_job.id ?: stack->resync_job.id);
	if (stack->mirror && (stack->mirror->roles & ROLES_SETTLING))
		return pvfs_fail(
			error, -EBUSY,
			"the resync of pool '%s' was cancelled: attach one of its drives again to finish it",
			stack->name);
	if (trusted && (!stack->mirror || current_in(stack->mirror->roles) != BOTH_HALVES))
		return pvfs_fail(error, -EINVAL, "pool '%s' has no second drive to overwrite",
				 stack->name);
	stack_scrub_record(stack)->goes_on_at = 0;
	begin_scrub(stack, trusted ? (int)trusted->half : -1);
	*job = stack->scrub_job.id;
	return 0;
}

static int scrub_if_due(void *context)
{
	struct pool_stack *stack = context;
	const struct mirror *mirror = stack->mirror;
	uint64_t now = (uint64_t)time(NULL);

	if (!mirror || !mirror_has_both(mirror) || mirror_needs_sync(mirror) ||
	    stack->scrub_job.id || stack->resync_job.id || stack->is_interrupted ||
	    now < stack->scrub_not_before)
		return SPDK_POLLER_IDLE;

	const struct scrub_record *record = &mirror->label.scrub;

	/* A clock that was once far ahead must not put it off. */
	if (record->goes_on_at ||
	    (stack->scrub_interval_s &&
	     now - (record->ended_at ?: mirror->label.paired_at) >= stack->scrub_interval_s))
		begin_scrub(stack, -1);
	return SPDK_POLLER_IDLE;
}

int upkeep_start(struct pool_stack *stack)
{
	stack->scrub_timer = SPDK_POLLER_REGISTER(scrub_if_due, stack, LOOK_AT_CLOCK_EVERY_US);
	upkeep_resync(stack);
	return stack->scrub_timer ? worker_start(&stack->upkeep, work, stack) : -ENOMEM;
}

void upkeep_interrupt(struct pool_stack *stack)
{
	stack->is_interrupted = true;
	while (stack->upkeep.work && worker_is_busy(&stack->upkeep))
		fiber_sleep(POLL_US);
	stack->is_interrupted = false;
}

void upkeep_stop(struct pool_stack *stack)
{
	spdk_poller_unregister(&stack->scrub_timer);
	upkeep_interrupt(stack);
	worker_stop(&stack->upkeep);
	job_end(&stack->resync_job, &job_cancelled);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack.h"

#include "envelope.h"
#include "layers/device/file.h"
#include "pool/log.h"
#include "resync.h"
#include "spdk/log.h"
#include "spdk/util.h"
#include "support/own_rpc.h"
#include "upkeep.h"
#include "volume/counters.h"
#include "volume/vm.h"

static void close_layers(struct pool_stack *stack)
{
	dispatcher_close(&stack->for_jobs);
	if (stack->for_jobs.counters)
		counters_put(stack->for_jobs.counters);
	relay_close(&stack->relay);
	drives_close(stack);
	key_free(stack->crypt.key);
	free(stack);
}

static uint64_t pool_size_within(const struct pool_stack *stack, uint64_t size)
{
	return size - spdk_min(size, stack_pool_offset(stack));
}

static unsigned int presence(const void *context)
{
	const struct mirror *mirror = ((const struct pool_stack *)context)->mirror;

	if (!mirror)
		return 1;
	return mirror_has_both(mirror) ? 1 + mirror->departures : 0;
}

static int open_pool(struct pool_stack *stack, const struct stack_options *options, uint64_t size,
		     struct pvfs_error *error)
{
	struct layer *top = stack_is_encrypted(stack) ? &stack->crypt.layer : stack_bottom(stack);
	struct pool_options pool = options->pool;

	if (relay_lead_to(&stack->relay, top))
		return pvfs_fail(error, -ENOMEM, "cannot get a channel to bdev '%s'",
				 stack->traits.bdev);

	struct pvfs_counters *counters = counters_create();

	if (!counters)
		return pvfs_fail(error, -ENOMEM, "out of memory");
	if (dispatcher_open(&stack->for_jobs, &stack->relay.layer,
			    options->device ?: stack->traits.drive, vm_job_tenant(), counters,
			    error))
		return error->code;
	pool.base = (struct pool_base){ .name = stack->traits.bdev,
					.layer = top,
					.for_fibers = &stack->relay.layer,
					.for_jobs = &stack->for_jobs.layer,
					.size = pool_size_within(stack, size),
					.disk_sequence = drives_disk_sequence(stack),
					.writes_last = true,
					.presence = presence,
					.context = stack };
	/* Whatever is there would decrypt to rubbish. The envelope has looked at it. */
	pool.force |= stack_is_encrypted(stack) && pool.intent == POOL_CREATE;
	stack->pool = pool_open(&pool, error);
	if (!stack->pool)
		return error->code;
	drives_follow_members(stack);
	return 0;
}

static int open_layers(struct pool_stack *stack, const struct stack_options *options,
		       struct pvfs_error *error)
{
	const struct drive_choice *drives = options->drives;
	bool is_encrypted = options->key.file || options->key.credential;
	bool is_new = options->pool.intent == POOL_CREATE;
	int rc = drives[1].bdev ? drives_open_pair(stack, drives, &options->pool.uuid, error) :
				  drives_open_one(stack, drives[0].bdev, is_new,
						  options->accepts_loss, is_encrypted, error);

	if (rc)
		return rc;

	uint64_t size = spdk_min(drives_size(stack), options->most_bytes ?: UINT64_MAX);

	if (is_encrypted && is_new)
		rc = envelope_create(stack, &options->key, size, options->pool.force, error);
	else if (is_encrypted)
		rc = envelope_open(stack, &options->key, error);
	return rc ?: open_pool(stack, options, size, error);
}

struct pool_stack *stack_open(const struct stack_options *options, struct pvfs_error *error)
{
	struct pool_stack *stack = memory_allocate(sizeof(*stack));

	stack->name = options->pool.name;
	stack->witness_folder = options->witness_folder;
	stack->on_change = options->on_change;
	if (open_layers(stack, options, error) == 0)
		return stack;
	close_layers(stack);
	return NULL;
}

/* A mirror's drive may leave during a wait, but our use of its channel keeps it open. */
static int for_each_drive(struct pool_stack *stack,
			  int (*work)(struct pool_stack *, struct member *, struct pvfs_error *),
			  struct pvfs_error *error)
{
	int rc = 0;

	for (unsigned int i = 0; i < 2 && !rc; i++) {
		struct member *member = stack_member_at(stack, i);

		if (!member)
			continue;
		member->own->users++;
		rc = work(stack, member, error);
		member_channel_put(member->own);
	}
	return rc;
}

static int allocate_file(struct pool_stack *stack, struct member *member, struct pvfs_error *error)
{
	if (!member->device.file || pool_is_sparse(stack->pool))
		return 0;
	return file_worker_allocate(member->device.file, error);
}

static int start_drives(struct pool_stack *stack, struct pvfs_error *error)
{
	if (drives_start(stack, error))
		return error->code;
	if (!stack->may_differ)
		return 0;
	if (resync_metadata(stack, error))
		return error->code;
	/* What we have read of the metadata may be on that drive alone. */
	if (!mirror_has_both(stack->mirror))
		return pvfs_fail(error, -EAGAIN, "a drive failed as the pool was opened: %s",
				 stack_absence(stack));
	return 0;
}

int stack_start(struct pool_stack *stack, struct pvfs_error *error)
{
	struct pvfs_error why;

	if (for_each_drive(stack, allocate_file, &why)) {
		if (stack->pool->is_new)
			return pvfs_fail(
				error, why.code,
				"%s; --sparse takes it all the same, at the risk of failed writes",
				why.text);
		/* Its data must stay within reach. */
		SPDK_WARNLOG("%s: writes fail if that fills, also thick volumes'\n", why.text);
	}
	if (start_drives(stack, error))
		return error->code;
	/* That also ends a change of the secret that a crash has cut short. */
	if (stack_is_encrypted(stack) && envelope_write(stack, error))
		return error->code;
	if (pool_start(stack->pool, error))
		return error->code;
	if (stack->mirror && !mirror_has_both(stack->mirror))
		SPDK_WARNLOG("pool %s goes on with one drive: %s\n", stack->name,
			     stack->absence.text);
	return upkeep_start(stack) ? pvfs_fail(error, -ENOMEM, "out of memory") : 0;
}

static int follow_size(struct pool_stack *stack, struct member *member, struct pvfs_error *error)
{
	struct pvfs_device *device = &member->device;
	char method[64];

	/* A drive tells SPDK when it has grown, but a file does not. */
	snprintf(method, sizeof(method), "bdev_%s_rescan", spdk_bdev_get_module_name(device->bdev));
	if (device->file && !device->stacked)
		free(own_rpc_on(method, device->bdev->name));
	device_follow_size(device);
	return allocate_file(stack, member, error);
}

int stack_grow(struct pool_stack *stack, struct pvfs_error *error)
{
	if (for_each_drive(stack, follow_size, error))
		return error->code;
	if (stack->mirror && !mirror_has_both(stack->mirror))
		return pvfs_fail(error, -EBUSY,
				 "pool '%s' lacks one of its drives: replace or detach that first",
				 stack->name);
	return pool_grow(stack->pool, pool_size_within(stack, drives_size(stack)), error);
}

void stack_close(struct pool_stack *stack, bool leaves)
{
	upkeep_stop(stack);
	pool_close(stack->pool, leaves);
	close_layers(stack);
}

const char *stack_failure(const struct pool_stack *stack)
{
	for (unsigned int i = 0; i < 2; i++) {
		const struct member *member = stack_member_at(stack, i);

		if (member && member->device.file && file_worker_is_full(member->device.file))
			return pool_failure_text(-EDQUOT);
	}
	if (stack->mirror && stack->mirror->awaits_witness)
		return "writes wait until the file system of the state folder can record that a drive has left";
	return stack->pool->failure ? pool_failure_text(stack->pool->failure) : NULL;
}

const char *stack_absence(const struct pool_stack *stack)
{
	for (unsigned int half = 0; stack->mirror && half < 2; half++) {
		const struct member *member = stack->mirror->members[half];

		if (member && member->fault)
			return member->fault;
	}
	return stack->absence.text;
}

const char *stack_health(const struct pool_stack *stack)
{
	if (!stack || stack_failure(stack))
		return "failed";
	if (!stack->mirror || stack->mirror->roles == ROLES_HEALTHY)
		return "healthy";
	return stack->resync_job.id && mirror_has_both(stack->mirror) ? "rebuilding" : "degraded";
}

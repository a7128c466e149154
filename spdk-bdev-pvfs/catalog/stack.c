/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack.h"

#include "layers/device/file.h"
#include "own_rpc.h"
#include "pool/log.h"
#include "spdk/log.h"
#include "support/json_text.h"
#include "volume/counters.h"

static bool is_regular_file(const struct pvfs_device *device)
{
	return device->file && file_worker_is_regular(device->file);
}

static void close_layers(struct pool_stack *stack)
{
	dispatcher_close(&stack->for_jobs);
	if (stack->for_jobs.counters)
		counters_put(stack->for_jobs.counters);
	device_close(&stack->device);
	free(stack);
}

static int open_pool(struct pool_stack *stack, const char *drive, struct pool_options *options,
		     struct pvfs_error *error)
{
	struct pvfs_device *device = &stack->device;
	struct pvfs_counters *counters = counters_create();

	if (!counters)
		return pvfs_fail(error, -ENOMEM, "out of memory");
	if (dispatcher_open(&stack->for_jobs, &device->layer, drive ?: device->medium_name,
			    vm_job_tenant(), counters, error))
		return error->code;
	options->base = (struct pool_base){
		.name = device->bdev->name,
		.layer = &device->layer,
		.for_jobs = &stack->for_jobs.layer,
		.size = device->size,
		.disk_sequence = device_disk_sequence(device),
		/* A hole in a file is space that its file system may give to another. */
		.wants_trims = device->can_discard && !is_regular_file(device),
		.writes_last = device->is_nvme,
	};
	stack->pool = pool_open(options, error);
	return stack->pool ? 0 : error->code;
}

struct pool_stack *stack_open(const struct device_options *base, const char *drive,
			      struct pool_options options, struct pvfs_error *error)
{
	struct pool_stack *stack = calloc(1, sizeof(*stack));

	if (!stack) {
		pvfs_fail(error, -ENOMEM, "out of memory");
		return NULL;
	}
	if (device_open(&stack->device, base, error)) {
		free(stack);
		return NULL;
	}
	if (open_pool(stack, drive, &options, error)) {
		close_layers(stack);
		return NULL;
	}
	return stack;
}

static int allocate_file(struct pool_stack *stack, struct pvfs_error *error)
{
	if (!stack->device.file || pool_is_sparse(stack->pool))
		return 0;
	return file_worker_allocate(stack->device.file, error);
}

int stack_start(struct pool_stack *stack, struct pvfs_error *error)
{
	struct pvfs_error why;

	if (allocate_file(stack, &why)) {
		if (stack->pool->is_new)
			return pvfs_fail(
				error, why.code,
				"%s; --sparse takes it all the same, at the risk of failed writes",
				why.text);
		/* Its data must stay within reach. */
		SPDK_WARNLOG("%s: writes fail if that fills, also thick volumes'\n", why.text);
	}
	return pool_start(stack->pool, error);
}

static void write_rescan(void *context, struct spdk_json_write_ctx *w)
{
	const struct spdk_bdev *bdev = context;

	spdk_json_write_object_begin(w);
	spdk_json_write_named_string_fmt(w, "method", "bdev_%s_rescan",
					 spdk_bdev_get_module_name(bdev));
	spdk_json_write_named_object_begin(w, "params");
	spdk_json_write_named_string(w, "name", bdev->name);
	spdk_json_write_object_end(w);
	spdk_json_write_object_end(w);
}

int stack_grow(struct pool_stack *stack, struct pvfs_error *error)
{
	struct pvfs_device *device = &stack->device;

	/* A drive tells SPDK when it has grown, but a file does not. */
	if (device->file && !device->stacked)
		free(own_rpc(json_text_write(write_rescan, device->bdev, 0)));
	device_follow_size(device);
	if (allocate_file(stack, error))
		return error->code;
	return pool_grow(stack->pool, device->size, error);
}

void stack_close(struct pool_stack *stack, bool leaves)
{
	pool_close(stack->pool, leaves);
	close_layers(stack);
}

const char *stack_failure(const struct pool_stack *stack)
{
	if (stack->device.file && file_worker_is_full(stack->device.file))
		return pool_failure_text(-EDQUOT);
	return stack->pool->failure ? pool_failure_text(stack->pool->failure) : NULL;
}

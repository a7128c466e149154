/* SPDX-License-Identifier: BSD-3-Clause */
#include "online.h"

#include "pool/io.h"
#include "recipe.h"
#include "reconnect.h"
#include "snapshot_names.h"
#include "support/bdev_module.h"
#include "wakeup.h"

static void on_base_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *context)
{
	if (type == SPDK_BDEV_EVENT_REMOVE) {
		((struct base *)context)->removed = true;
		reconcile_soon();
	}
}

static struct device_options options_for(struct base *base, bool read_only)
{
	base->removed = false;
	return (struct device_options){
		.bdev_name = base->bdev,
		.read_only = read_only,
		.is_new = !base->recipe,
		.claimant = &pvfs_module,
		.on_event = on_base_event,
		.event_context = base,
	};
}

/* The operator may have made the bdev anew, and differently. */
static void remember_base(struct base *base, const struct pvfs_device *device)
{
	char *recipe = catalog.state_path ? recipe_for(device->bdev) : NULL;

	base->was_memory = device->medium == MEDIUM_MEMORY;
	if (recipe) {
		free(base->recipe);
		base->recipe = recipe;
	}
}

int base_remake(const struct base *base, struct pvfs_error *why)
{
	if (spdk_bdev_get_by_name(base->bdev))
		return 0;
	if (base->was_memory || !base->recipe)
		return pvfs_fail(why, -ENODEV, "there is no bdev '%s'", base->bdev);

	if (recipe_is_remote(base->recipe)) {
		reconnect_start(base, why);
		return -EAGAIN;
	}

	/* Some calls fail because what they make is there, for another volume. */
	int rc = recipe_follow(base->recipe, why);

	return spdk_bdev_get_by_name(base->bdev) ? 0 : rc;
}

static struct stack_options options_for_pool(const struct pool_record *record,
					     struct stack_options options)
{
	options.device = record->base.device;
	options.key = record->key;
	options.witness_folder = catalog.state_folder;
	options.on_change = reconcile_soon;
	options.pool.name = record->name;
	options.pool.uuid = record->uuid;
	options.pool.host = lease_host;
	options.pool.journal_folder = catalog.journal_folder;
	return options;
}

struct pool_stack *pool_open_stack(struct pool_record *record, const struct stack_options *given)
{
	struct stack_options options = options_for_pool(record, *given);

	options.drives[0].bdev = record->base.bdev;
	options.drives[1].bdev = record->mirror.bdev;

	/* Listings show the record's reason meanwhile, so it gets only the outcome. */
	struct pvfs_error error;
	struct pool_stack *stack = stack_open(&options, &error);

	if (!stack)
		record->why = error;
	return stack;
}

struct pool_stack *pool_open_half(const struct pool_record *record, const struct base *base,
				  struct pvfs_error *error)
{
	struct stack_options options =
		options_for_pool(record, (struct stack_options){ .drives[0].bdev = base->bdev,
								 .accepts_loss = true,
								 .pool.intent = POOL_RESUME });

	return stack_open(&options, error);
}

void pool_remember_bases(struct pool_record *record)
{
	struct base *bases[] = { &record->base, &record->mirror };

	for (int i = 0; i < 2 && bases[i]->bdev; i++) {
		const struct member *member = drives_find(record->stack, bases[i]->bdev);

		if (member)
			remember_base(bases[i], &member->device);
	}
}

void pool_attach_stack(struct pool_record *record, struct pool_stack *stack)
{
	record->stack = stack;
	record->uuid = pool_identity(stack->pool)->uuid;
	stack->scrub_interval_s = record->scrub_interval_s;
	pool_remember_bases(record);
}

static int refuse_if_leaving(const struct volume_record *record, struct pvfs_error *error)
{
	if (record->disk->entry.state != DISK_LEAVING)
		return 0;

	const struct pool_record *target = pool_record_with_uuid(&record->disk->entry.target);

	return pvfs_fail(
		error, -EBUSY,
		"a move may have ended in pool '%s', which then has newer data: bring that pool back, or keep this copy with pvfsctl volume move %s %s --force",
		target ? target->name : "(not on this host)", record->name, record->pool->name);
}

struct pool_disk *disk_if_online(const struct volume_record *record, struct pvfs_error *error)
{
	if (!record->pool) {
		pvfs_fail(error, -ENOTSUP,
			  "volume '%s' is a whole bdev, and this needs one in a pool",
			  record->name);
		return NULL;
	}
	if (!pool_if_online(record->pool, error) || refuse_if_leaving(record, error))
		return NULL;
	return record->disk;
}

struct pool_disk *disk_if_at_rest(const struct volume_record *record, struct pvfs_error *error)
{
	if (!disk_if_online(record, error) || refuse_if_draft(record, error))
		return NULL;
	if (!record->job.id)
		return record->disk;
	pvfs_fail(error, -EBUSY, "volume '%s' is being moved: wait for job %lu, or cancel it",
		  record->name, record->job.id);
	return NULL;
}

struct volume_in_pool volume_place(const struct volume_record *record)
{
	const struct pool_stack *stack = record->pool->stack;
	const struct disk_entry *entry = &record->disk->entry;

	return (struct volume_in_pool){ disk_layer(stack->pool, record->disk), &stack->traits,
					entry->size,
					pool_disk_sequence(stack->pool) + entry->sequence_offset,
					&record->disk->is_held };
}

int volume_bring_online(struct volume_record *record)
{
	struct volume_options options = {
		.name = record->name,
		.vm = record->vm->name,
		.tenant = volume_is_draft(record) ? vm_job_tenant() : &record->vm->sched,
		.counters = record->counters,
		.drive = record->pool ? record->pool->base.device : record->base.device,
		.uuid = record->uuid,
		.block_size = record->block_size,
		.read_only = record->read_only,
		.base = options_for(&record->base, record->read_only),
	};
	struct volume_in_pool in_pool;

	options.base.may_be_remote = true;
	if (record->pool) {
		if (!record->disk)
			return pvfs_fail(&record->why, -ENODEV, "its pool '%s' is offline",
					 record->pool->name);
		if (refuse_if_leaving(record, &record->why))
			return record->why.code;
		in_pool = volume_place(record);
		options.in_pool = &in_pool;
	}
	if (spdk_bdev_get_by_name(record->name))
		return pvfs_fail(&record->why, -EEXIST, "a bdev named '%s' already exists",
				 record->name);

	const struct spdk_bdev *base =
		record->pool ? NULL : spdk_bdev_get_by_name(record->base.bdev);

	/* Drives change names. This much we can check without reading what a guest wrote. */
	if (base && base->blockcnt * base->blocklen < record->size)
		return pvfs_fail(&record->why, -EXDEV, "bdev '%s' is smaller than it was",
				 base->name);

	struct pvfs_error error;

	record->volume = volume_open(&options, &error);
	if (!record->volume)
		return (record->why = error).code;
	if (volume_allow(record->volume, &record->grant, &error)) {
		volume_take_offline(record);
		record->why = error;
		return error.code;
	}
	record->size = record->volume->info.size;
	record->block_size = record->volume->info.block_size;
	if (!record->pool)
		remember_base(&record->base, &record->volume->own_device);
	return 0;
}

int volume_reopen(struct volume_record *record, int rc, struct pvfs_error *error)
{
	if (volume_bring_online(record) == 0)
		return rc;
	reconcile_soon();
	return rc    ?:
		       pvfs_fail(error, record->why.code, "volume '%s' is whole, but offline: %s",
				 record->name, record->why.text);
}

void volume_take_offline(struct volume_record *record)
{
	struct pvfs_volume *volume = record->volume;

	record->volume = NULL;
	if (volume) {
		pvfs_fail(&record->why, -ENODEV, "it was closed");
		if (volume->own_device.lease)
			volume->own_device.lease->gone = record->base.removed;
		volume_close(volume);
	}
}

void pool_take_offline(struct pool_record *record)
{
	struct pool_stack *stack = record->stack;
	struct volume_record *volume;

	TAILQ_FOREACH(volume, &catalog.volumes, link) {
		if (volume->pool == record) {
			volume_take_offline(volume);
			volume->disk = NULL;
		}
	}
	snapshot_names_remember(record);
	record->stack = NULL;
	if (stack) {
		pvfs_fail(&record->why, -ENODEV, "it was closed");
		stack_close(stack, record->leaving);
	}
}

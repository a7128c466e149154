/* SPDX-License-Identifier: BSD-3-Clause */
#include "volumes.h"

#include "online.h"
#include "pool/wipe.h"
#include "snapshot_names.h"
#include "state.h"
#include "wakeup.h"

#define MIB_SHIFT 20

static struct disk_entry entry_for(const struct volume_record *record)
{
	struct disk_entry entry = {
		.uuid = record->uuid,
		.size = record->size,
		.block_size = record->block_size,
		.thin = record->thin,
		.read_only = record->read_only,
		.state = volume_is_draft(record) ? DISK_DRAFT : DISK_WHOLE,
	};

	memcpy(entry.name, record->name, sizeof(entry.name));
	memcpy(entry.vm, record->vm->name, sizeof(entry.vm));
	return entry;
}

static int make_disk(struct volume_record *record, struct pool_disk *snapshot,
		     struct pvfs_error *error)
{
	struct pool *pool = pool_if_online(record->pool, error);

	if (!pool)
		return error->code;
	if (!record->block_size)
		record->block_size = volume_default_block_size(&record->pool->stack->traits);

	struct disk_entry entry = entry_for(record);

	record->disk = snapshot ? disk_clone(pool, snapshot, &entry, error) :
				  disk_create(pool, &entry, error);
	return record->disk ? 0 : error->code;
}

static int open_new_volume(struct volume_record *record, struct pool_disk *snapshot,
			   const struct policy_change *policy, struct pvfs_error *error)
{
	if (record->pool && make_disk(record, snapshot, error))
		return error->code;
	if (volume_bring_online(record)) {
		*error = record->why;
		return error->code;
	}
	policy_change_apply(policy, record->vm);
	return state_save(error);
}

static int add_volume(const struct volume_spec *spec, struct pool_disk *snapshot,
		      const struct policy_change *policy, struct pvfs_error *error)
{
	struct volume_record *record = volume_record_add(spec, error);

	if (!record)
		return error->code;

	struct sched_policy before = sched_vm_policy(&record->vm->sched);

	if (open_new_volume(record, snapshot, policy, error) == 0)
		return 0;

	struct pvfs_error ignored;

	sched_vm_set(&record->vm->sched, &before);
	volume_take_offline(record);
	if (record->disk)
		disk_delete(record->pool->stack->pool, record->disk, &ignored);
	volume_record_remove(record);
	return error->code;
}

static int take_uuid_of_remote_base(struct volume_spec *spec, struct pvfs_error *error)
{
	struct spdk_bdev *base = spec->base.bdev ? spdk_bdev_get_by_name(spec->base.bdev) : NULL;
	struct medium medium;

	if (!base || medium_find(base, &medium, error) || !medium.remote)
		return 0;
	if (spec->has_uuid)
		return pvfs_fail(error, -EINVAL, "a remote volume takes its 'uuid' from its disk");
	volume_remote_uuid(base, &spec->uuid);
	return 0;
}

int catalog_create_volume(const struct volume_spec *spec, const struct policy_change *policy,
			  struct pvfs_error *error)
{
	struct volume_spec volume = *spec;

	if (spec->base.bdev && !spec->pool && (spec->size || spec->thin))
		return pvfs_fail(error, -EINVAL,
				 "'size_mib' and 'thin' go with 'pool', not 'base_bdev'");
	if (spec->pool && !spec->base.bdev && !spec->size)
		return pvfs_fail(error, -EINVAL, "'size_mib' is missing");
	if (spec->pool && spec->base.device)
		return pvfs_fail(error, -EINVAL,
				 "'device' goes with 'base_bdev': a pool has its own");
	if (take_uuid_of_remote_base(&volume, error))
		return error->code;
	return add_volume(&volume, NULL, policy, error);
}

int catalog_clone_volume(const struct volume_spec *spec, const char *reference,
			 const struct policy_change *policy, struct pvfs_error *error)
{
	struct pool_record *pool;
	struct pool_disk *snapshot = snapshot_find(reference, &pool, error);
	struct volume_spec clone = *spec;

	if (!snapshot)
		return error->code;
	clone.pool = pool->name;
	clone.block_size = snapshot->entry.block_size;
	clone.thin = true;
	return add_volume(&clone, snapshot, policy, error);
}

int catalog_resize_volume(const char *name, uint64_t size, struct pvfs_error *error)
{
	struct volume_record *record = volume_record_find(name, error);

	if (!record)
		return error->code;

	struct pool_disk *disk = disk_if_at_rest(record, error);

	if (!disk)
		return error->code;
	if (size < record->size)
		return pvfs_fail(error, -EINVAL,
				 "volume '%s' has %lu MiB, and volumes never shrink", record->name,
				 record->size >> MIB_SHIFT);
	if (size == record->size)
		return 0;

	struct disk_entry entry = disk->entry;

	entry.size = size;
	if (disk_edit(record->pool->stack->pool, disk, &entry, error))
		return error->code;

	record->size = size;
	if (record->volume)
		volume_grown(record->volume, size);
	state_save_or_warn();
	return 0;
}

static int check_wipe(const struct volume_record *record, bool with_snapshots,
		      struct pvfs_error *error)
{
	const struct pool_disk *disk;

	if (refuse_if_draft(record, error))
		return error->code;
	POOL_FOR_EACH_DISK(disk, record->pool->stack->pool) {
		if (!wipe_takes(record->disk, disk) || disk->entry.state == DISK_WIPING)
			continue;
		if (disk->entry.state != DISK_WHOLE || disk->readers)
			return pvfs_fail(
				error, -EBUSY,
				"volume '%s' or a snapshot of it is being read: see pvfsctl job list",
				record->name);
		if (!with_snapshots)
			return pvfs_fail(
				error, -EBUSY,
				"snapshot '%s@%s' has its data too: --with-snapshots wipes them all",
				record->name, disk->entry.name);
	}
	return 0;
}

static int delete_from_pool(struct volume_record *record, struct deletion how, uint64_t *job,
			    struct pvfs_error *error)
{
	struct pool_disk *disk =
		(volume_is_draft(record) ? disk_if_online : disk_if_at_rest)(record, error);

	if (!disk || (how.wipe && check_wipe(record, how.with_snapshots, error)))
		return error->code;

	struct pool *pool = record->pool->stack->pool;

	volume_take_offline(record);
	record->disk = NULL;
	if (how.wipe ? wipe_begin(pool, disk, job, error) : disk_delete(pool, disk, error)) {
		record->disk = disk;
		reconcile_soon();
		return error->code;
	}
	volume_record_remove(record);
	state_save_or_warn();
	return 0;
}

int catalog_delete_volume(const char *name, struct deletion how, uint64_t *job,
			  struct pvfs_error *error)
{
	struct volume_record *record = volume_record_find(name, error);

	if (!record || refuse_if_attached(record, error))
		return error->code;
	if (how.with_snapshots && !how.wipe)
		return pvfs_fail(error, -EINVAL, "'with_snapshots' goes with 'wipe'");
	if (record->pool)
		return delete_from_pool(record, how, job, error);
	if (how.wipe)
		return pvfs_fail(error, -ENOTSUP,
				 "volume '%s' is a whole bdev, and a wipe needs one in a pool",
				 name);
	if (refuse_if_waiting(record, error))
		return error->code;

	record->leaving = true;
	if (state_save(error)) {
		record->leaving = false;
		return error->code;
	}
	volume_take_offline(record);
	volume_record_remove(record);
	return 0;
}

int catalog_allow_client(const char *name, const struct pvfs_grant *grant, struct pvfs_error *error)
{
	struct volume_record *record = volume_record_find(name, error);
	struct pvfs_error ignored;

	if (!record || refuse_if_draft(record, error))
		return error->code;
	if (*grant->profile && !grant->given)
		return pvfs_fail(
			error, -EINVAL,
			"'client_profile' needs 'client_uid': any user may enter a profile");
	if (volume_allow(record->volume, grant, error))
		return error->code;

	struct pvfs_grant before = record->grant;

	record->grant = *grant;
	if (state_save(error) == 0)
		return 0;
	record->grant = before;
	volume_allow(record->volume, &before, &ignored);
	return error->code;
}

int catalog_set_vm(const char *name, const struct policy_change *policy, struct pvfs_error *error)
{
	struct vm *vm = vm_find(name, error);

	if (!vm)
		return error->code;

	struct sched_policy before = sched_vm_policy(&vm->sched);

	policy_change_apply(policy, vm);
	if (state_save(error) == 0)
		return 0;
	sched_vm_set(&vm->sched, &before);
	return error->code;
}

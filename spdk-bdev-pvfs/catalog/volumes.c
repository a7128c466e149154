/* SPDX-License-Identifier: BSD-3-Clause */
/* Making, changing and deleting volumes. A refusal leaves all as it was. */
#include "catalog.h"

#define MIB_SHIFT 20

static struct disk_entry entry_for(const struct volume_record *record)
{
	struct disk_entry entry = {
		.uuid = record->uuid,
		.size = record->size,
		.block_size = record->block_size,
		.thin = record->thin,
		.read_only = record->read_only,
		.draft = volume_is_draft(record),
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
	record->block_size = volume_block_size(&pool->device, record->block_size, error);
	if (!record->block_size)
		return error->code;

	struct disk_entry entry = entry_for(record);

	return (snapshot ? disk_clone(snapshot, &entry, error) : disk_create(pool, &entry, error)) ?
		       0 :
		       error->code;
}

static int create(struct arguments *arguments, struct pool_disk *snapshot, struct pvfs_error *error)
{
	struct volume_record *record = volume_record_add(arguments, error);
	struct pvfs_error ignored;

	if (!record)
		return error->code;

	struct sched_policy before = sched_vm_policy(&record->vm->sched);
	int rc = record->pool ? make_disk(record, snapshot, error) : 0;

	if (!rc && volume_bring_online(record)) {
		*error = record->why;
		rc = error->code;
	}
	if (!rc) {
		arguments_set_policy(arguments, record->vm);
		rc = state_save(error);
	}
	if (rc) {
		struct pool_disk *disk = volume_disk(record);

		sched_vm_set(&record->vm->sched, &before);
		volume_take_offline(record);
		if (disk)
			disk_delete(disk, &ignored);
		volume_record_remove(record);
	}
	return rc;
}

static int name_after_remote_base(struct arguments *arguments, struct pvfs_error *error)
{
	struct spdk_bdev *base =
		arguments->base_bdev ? spdk_bdev_get_by_name(arguments->base_bdev) : NULL;
	struct medium medium;

	if (!base || medium_find(base, &medium, error) || !medium.remote)
		return 0;
	if (arguments->given & ARG_UUID)
		return pvfs_fail(error, -EINVAL, "a remote volume takes its 'uuid' from its disk");
	volume_remote_uuid(base, &arguments->uuid);
	return 0;
}

int catalog_create_volume(struct arguments *arguments, struct pvfs_error *error)
{
	if (arguments->base_bdev && !arguments->pool && (arguments->size_mib || arguments->thin))
		return pvfs_fail(error, -EINVAL,
				 "'size_mib' and 'thin' go with 'pool', not 'base_bdev'");
	if (arguments->pool && !arguments->base_bdev && !arguments->size_mib)
		return pvfs_fail(error, -EINVAL, "'size_mib' is missing");
	if (arguments->pool && arguments->device)
		return pvfs_fail(error, -EINVAL,
				 "'device' goes with 'base_bdev': a pool has its own");
	arguments->size_bytes = arguments->size_mib << MIB_SHIFT;
	return name_after_remote_base(arguments, error) ?: create(arguments, NULL, error);
}

int catalog_clone_volume(struct arguments *arguments, struct pvfs_error *error)
{
	struct pool_record *pool;
	struct pool_disk *snapshot = snapshot_find(arguments->snapshot, &pool, error);

	if (!snapshot)
		return error->code;
	arguments->pool = strdup(pool->name);
	arguments->block_size = snapshot->entry->block_size;
	arguments->thin = true;
	return arguments->pool ? create(arguments, snapshot, error) :
				 pvfs_fail(error, -ENOMEM, "out of memory");
}

int catalog_resize_volume(struct arguments *arguments, struct pvfs_error *error)
{
	struct volume_record *record = volume_record_find(arguments->name, error);
	uint64_t size = arguments->size_mib << MIB_SHIFT;
	struct pool_disk *disk = record ? disk_if_online(record, error) : NULL;

	if (!disk)
		return error->code;
	if (size < record->size)
		return pvfs_fail(error, -EINVAL,
				 "volume '%s' has %lu MiB, and volumes never shrink", record->name,
				 record->size >> MIB_SHIFT);
	if (size == record->size)
		return 0;
	if (disk_grow(disk, size, error))
		return error->code;

	record->size = size;
	if (record->volume)
		volume_grown(record->volume, size);
	state_save_or_warn();
	return 0;
}

static int delete_from_pool(struct volume_record *record, struct pvfs_error *error)
{
	struct pool_disk *disk = disk_if_online(record, error);

	if (!disk)
		return error->code;
	volume_take_offline(record);
	if (disk_delete(disk, error)) {
		keeper_wake();
		return error->code;
	}
	volume_record_remove(record);
	state_save_or_warn();
	return 0;
}

int catalog_delete_volume(struct arguments *arguments, struct pvfs_error *error)
{
	struct volume_record *record = volume_record_find(arguments->name, error);

	if (!record || refuse_if_attached(record, error))
		return error->code;
	if (record->pool)
		return delete_from_pool(record, error);
	/* Closing it would wait for that, and hold up all other changes. */
	if (record->volume && record->volume->device.lease &&
	    !lease_comes_to_rest(record->volume->device.lease))
		return pvfs_fail(error, -EBUSY, "volume '%s' is waiting for its storage to answer",
				 record->name);

	record->leaving = true;
	if (state_save(error)) {
		record->leaving = false;
		return error->code;
	}
	volume_take_offline(record);
	volume_record_remove(record);
	return 0;
}

int catalog_allow_client(struct arguments *arguments, struct pvfs_error *error)
{
	struct volume_record *record = volume_record_find(arguments->name, error);
	struct pvfs_error ignored;

	if (!record || refuse_if_draft(record, error))
		return error->code;
	if (*arguments->grant.profile && !arguments->grant.given)
		return pvfs_fail(
			error, -EINVAL,
			"'client_profile' needs 'client_uid': any user may enter a profile");
	if (volume_allow(record->volume, &arguments->grant, error))
		return error->code;

	struct pvfs_grant before = record->grant;

	record->grant = arguments->grant;
	if (state_save(error) == 0)
		return 0;
	record->grant = before;
	volume_allow(record->volume, &before, &ignored);
	return error->code;
}

int catalog_set_vm(struct arguments *arguments, struct pvfs_error *error)
{
	struct vm *vm = NULL;

	while ((vm = vm_next(vm)) && strcmp(vm->name, arguments->vm) != 0)
		continue;
	if (!vm)
		return pvfs_fail(error, -ENODEV, "no volume belongs to a VM '%s'", arguments->vm);

	struct sched_policy before = sched_vm_policy(&vm->sched);

	arguments_set_policy(arguments, vm);
	if (state_save(error) == 0)
		return 0;
	sched_vm_set(&vm->sched, &before);
	return error->code;
}

int refuse_if_draft(const struct volume_record *record, struct pvfs_error *error)
{
	if (!volume_is_draft(record))
		return 0;
	return pvfs_fail(error, -EBUSY, "volume '%s' is an import that has not finished",
			 record->name);
}

int refuse_if_attached(const struct volume_record *record, struct pvfs_error *error)
{
	if (!volume_in_use(record->volume))
		return 0;
	return pvfs_fail(error, -EBUSY, "volume '%s' is attached: detach it from its VM first",
			 record->name);
}

struct pool_disk *disk_if_online(const struct volume_record *record, struct pvfs_error *error)
{
	if (!record->pool)
		pvfs_fail(error, -ENOTSUP,
			  "volume '%s' is a whole bdev, and this needs one in a pool",
			  record->name);
	return record->pool && pool_if_online(record->pool, error) ? volume_disk(record) : NULL;
}

/* SPDX-License-Identifier: BSD-3-Clause */
/* Making, importing and removing pools, and their snapshots. */
#include "catalog.h"
#include "pool/bounds.h"

struct pool *pool_if_online(const struct pool_record *record, struct pvfs_error *error)
{
	if (!record->pool)
		pvfs_fail(error, -ENODEV, "pool '%s' is offline: %s", record->name,
			  record->why.text);
	return record->pool;
}

/* An imported pool has the name on its drive, unless it is given another. */
static int take_name(struct pool_record *record, struct arguments *arguments,
		     struct pvfs_error *error)
{
	const char *name = record->pool->image.header.name;

	if (arguments->name)
		return 0;
	if (!name_is_valid(name) || pool_record_find(name, NULL))
		return pvfs_fail(error, -EEXIST,
				 "the pool's own name cannot be used here: give it a 'name'");
	memcpy(record->name, name, sizeof(record->name));
	arguments->name = strdup(name);
	return arguments->name ? 0 : pvfs_fail(error, -ENOMEM, "out of memory");
}

static int check_snapshot_names(const struct pool_record *record, struct pvfs_error *error)
{
	const struct pool_disk *disk;

	TAILQ_FOREACH(disk, &record->pool->disks, link) {
		if (disk->entry->kind == DISK_SNAPSHOT &&
		    snapshot_name_check_free(disk->entry->name, record, error))
			return error->code;
	}
	return 0;
}

static int open_volumes(const struct pool_record *record, struct pvfs_error *error)
{
	struct volume_record *volume;

	TAILQ_FOREACH(volume, &catalog.volumes, link) {
		if (volume->pool == record && volume_bring_online(volume))
			return pvfs_fail(error, volume->why.code, "volume '%s': %s", volume->name,
					 volume->why.text);
	}
	return 0;
}

static struct pool_record *open_new_record(struct arguments *arguments,
					   const struct pool_format *format,
					   struct pvfs_error *error)
{
	struct pool_record *record = pool_record_add(arguments, error);

	if (record && pool_bring_online(record, format)) {
		*error = record->why;
		pool_record_remove(record);
		return NULL;
	}
	return record;
}

static void forget(struct pool_record *record)
{
	pool_take_offline(record);
	pool_record_remove(record);
}

int catalog_create_pool(struct arguments *arguments, struct pvfs_error *error)
{
	struct pool_format format = {
		.name = arguments->name,
		.cluster_bytes = arguments->cluster_kib << 10 ?: POOL_DEFAULT_CLUSTER_BYTES,
		.force = arguments->force,
	};
	struct pool_record *record = open_new_record(arguments, &format, error);

	if (!record)
		return error->code;
	/* The drive is written last, so that only its own failure can leave it changed. */
	if (!state_save(error) && !pool_write_new(record->pool, error))
		return 0;
	forget(record);
	state_save_or_warn();
	return error->code;
}

int catalog_import_pool(struct arguments *arguments, struct pvfs_error *error)
{
	struct pool_record *record = open_new_record(arguments, NULL, error);

	if (!record)
		return error->code;
	if (!take_name(record, arguments, error) && !check_snapshot_names(record, error) &&
	    !pool_match_records(record, error) && !open_volumes(record, error) &&
	    !state_save(error))
		return 0;
	forget(record);
	return error->code;
}

int catalog_remove_pool(struct arguments *arguments, struct pvfs_error *error)
{
	struct pool_record *record = pool_record_find(arguments->name, error);
	const struct volume_record *volume;

	if (!record)
		return error->code;
	TAILQ_FOREACH(volume, &catalog.volumes, link) {
		if (volume->pool == record && refuse_if_attached(volume, error))
			return error->code;
	}

	record->leaving = true;
	if (state_save(error)) {
		record->leaving = false;
		return error->code;
	}
	forget(record);
	return 0;
}

int catalog_create_snapshot(struct arguments *arguments, struct pvfs_error *error)
{
	const struct volume_record *record = volume_record_find(arguments->volume, error);
	struct pool_disk *disk = record ? disk_if_online(record, error) : NULL;
	struct disk_entry entry = { .read_only = true };

	if (!disk || refuse_if_draft(record, error) ||
	    snapshot_name_check_free(arguments->name, NULL, error))
		return error->code;

	spdk_uuid_generate(&entry.uuid);
	snprintf(entry.name, sizeof(entry.name), "%s", arguments->name);
	memcpy(entry.vm, record->vm->name, sizeof(entry.vm));
	if (!disk_snapshot(disk, &entry, error))
		return error->code;
	state_save_or_warn();
	return 0;
}

int catalog_delete_snapshot(struct arguments *arguments, struct pvfs_error *error)
{
	struct pool_record *in;
	struct pool_disk *snapshot = snapshot_find(arguments->snapshot, &in, error);

	if (!snapshot || disk_delete(snapshot, error))
		return error->code;
	state_save_or_warn();
	return 0;
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "pools.h"

#include "drafts.h"
#include "online.h"
#include "params.h"
#include "pool/bounds.h"
#include "snapshot_names.h"
#include "state.h"

static int match_record(struct pool_record *pool, struct disk_entry *entry,
			struct pvfs_error *error)
{
	struct volume_record *record = volume_record_find(entry->name, NULL);
	struct volume_spec found = {
		.name = entry->name,
		.vm = entry->vm,
		.pool = pool->name,
		.uuid = entry->uuid,
		.block_size = entry->block_size,
		.thin = entry->thin,
		.read_only = entry->read_only,
	};

	if (!name_is_valid(entry->name))
		return pvfs_fail(error, -EUCLEAN,
				 "a volume in the pool has a name that is not allowed");
	if (!record || record->pool != pool)
		record = volume_record_add(&found, error);
	if (!record)
		return error->code;
	record->size = entry->size;
	return 0;
}

int pool_match_records(struct pool_record *record, struct pvfs_error *error)
{
	struct volume_record *volume, *next;
	const struct pool_disk *disk;
	int rc = 0;

	drafts_delete_from(record->pool);
	TAILQ_FOREACH_SAFE(volume, &catalog.volumes, link, next) {
		if (volume->pool == record && (!volume_disk(volume) || volume_is_draft(volume)))
			volume_record_remove(volume);
	}
	TAILQ_FOREACH(disk, &record->pool->disks, link) {
		if (disk->entry->kind != DISK_VOLUME || disk->entry->draft)
			continue;
		/* One volume that cannot be served does not keep the others away. */
		if (match_record(record, disk->entry, error))
			rc = error->code;
	}
	return rc;
}

static int take_name_from_drive(struct pool_record *record, struct pvfs_error *error)
{
	const char *name = record->pool->image.header.name;

	if (!name_is_valid(name) || pool_record_find(name, NULL))
		return pvfs_fail(error, -EEXIST,
				 "the pool's own name cannot be used here: give it a 'name'");
	memcpy(record->name, name, sizeof(record->name));
	return 0;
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

static struct pool_record *open_new_record(const struct pool_spec *spec,
					   const struct pool_format *format,
					   struct pvfs_error *error)
{
	struct pool_record *record = pool_record_add(spec, error);

	if (record && pool_bring_online(record, format)) {
		*error = record->why;
		pool_record_remove(record);
		return NULL;
	}
	return record;
}

static void close_and_remove(struct pool_record *record)
{
	pool_take_offline(record);
	pool_record_remove(record);
}

/* The drive is written last, so that only its own failure can leave it changed. */
static int record_new_pool(struct pool_record *record, struct pvfs_error *error)
{
	if (state_save(error))
		return error->code;
	return pool_write_new(record->pool, error);
}

int catalog_create_pool(const struct pool_spec *spec, struct pool_format format,
			struct pvfs_error *error)
{
	format.name = spec->name;
	if (!format.cluster_bytes)
		format.cluster_bytes = POOL_DEFAULT_CLUSTER_BYTES;

	struct pool_record *record = open_new_record(spec, &format, error);

	if (!record)
		return error->code;
	if (record_new_pool(record, error)) {
		close_and_remove(record);
		state_save_or_warn();
		return error->code;
	}
	return 0;
}

static int adopt_pool(struct pool_record *record, struct pvfs_error *error)
{
	if (!*record->name && take_name_from_drive(record, error))
		return error->code;
	if (check_snapshot_names(record, error))
		return error->code;
	if (pool_match_records(record, error))
		return error->code;
	if (open_volumes(record, error))
		return error->code;
	return state_save(error);
}

struct pool_record *catalog_import_pool(const struct pool_spec *spec, struct pvfs_error *error)
{
	struct pool_record *record = open_new_record(spec, NULL, error);

	if (record && adopt_pool(record, error)) {
		close_and_remove(record);
		return NULL;
	}
	return record;
}

int catalog_remove_pool(const char *name, struct pvfs_error *error)
{
	struct pool_record *record = pool_record_find(name, error);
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
	close_and_remove(record);
	return 0;
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "catalog.h"
#include "volume/counters.h"

struct catalog catalog = {
	.pools = TAILQ_HEAD_INITIALIZER(catalog.pools),
	.volumes = TAILQ_HEAD_INITIALIZER(catalog.volumes),
	.lock = { .waiters = STAILQ_HEAD_INITIALIZER(catalog.lock.waiters) },
};

struct pool_record *pool_record_find(const char *name, struct pvfs_error *error)
{
	struct pool_record *record;

	TAILQ_FOREACH(record, &catalog.pools, link) {
		if (strcmp(record->name, name) == 0)
			return record;
	}
	if (error)
		pvfs_fail(error, -ENODEV, "there is no pool '%s'", name);
	return NULL;
}

struct volume_record *volume_record_find(const char *name, struct pvfs_error *error)
{
	struct volume_record *record;

	TAILQ_FOREACH(record, &catalog.volumes, link) {
		if (strcmp(record->name, name) == 0)
			return record;
	}
	if (error)
		pvfs_fail(error, -ENODEV, "there is no volume '%s'", name);
	return NULL;
}

int volume_name_check_free(const char *name, struct pvfs_error *error)
{
	const struct volume_record *record;

	TAILQ_FOREACH(record, &catalog.volumes, link) {
		if (strcmp(record->name, name) == 0)
			return pvfs_fail(error, -EEXIST, "a volume named '%s' already exists",
					 name);
		if (strcmp(record->draft_of, name) == 0)
			return pvfs_fail(error, -EEXIST, "a volume named '%s' is being imported",
					 name);
	}
	return 0;
}

static struct base take_base(struct arguments *from)
{
	struct base base = { .bdev = from->base_bdev,
			     .recipe = from->recipe,
			     .device = from->device };

	from->base_bdev = from->recipe = from->device = NULL;
	return base;
}

static void *allocate(size_t size, struct pvfs_error *error)
{
	void *record = calloc(1, size);

	if (!record)
		pvfs_fail(error, -ENOMEM, "out of memory");
	return record;
}

struct pool_record *pool_record_add(struct arguments *from, struct pvfs_error *error)
{
	if (from->name && pool_record_find(from->name, NULL)) {
		pvfs_fail(error, -EEXIST, "a pool named '%s' already exists", from->name);
		return NULL;
	}

	struct pool_record *record = allocate(sizeof(*record), error);

	if (!record)
		return NULL;
	snprintf(record->name, sizeof(record->name), "%s", from->name ?: "");
	record->uuid = from->uuid;
	record->base = take_base(from);
	pvfs_fail(&record->why, -EAGAIN, "it is being opened");
	TAILQ_INSERT_TAIL(&catalog.pools, record, link);
	return record;
}

static int check_volume(const struct arguments *from, struct pvfs_error *error)
{
	char serial[PVFS_SERIAL_LENGTH + 1];
	const struct volume_record *other;

	if (!from->pool == !from->base_bdev)
		return pvfs_fail(error, -EINVAL,
				 "give either 'pool' and 'size_mib', or 'base_bdev'");
	if (catalog.volume_count == PVFS_MAX_VOLUMES)
		return pvfs_fail(error, -ENOSPC, "there are already %d volumes, which is the limit",
				 PVFS_MAX_VOLUMES);

	if (volume_name_check_free(from->name, error))
		return error->code;

	volume_serial(&from->uuid, serial);
	TAILQ_FOREACH(other, &catalog.volumes, link) {
		if (strcmp(serial, other->serial) == 0)
			return pvfs_fail(error, -EEXIST, "'uuid' gives the serial of volume '%s'",
					 other->name);
	}
	return 0;
}

struct volume_record *volume_record_add(struct arguments *from, struct pvfs_error *error)
{
	if (spdk_uuid_is_null(&from->uuid))
		spdk_uuid_generate(&from->uuid);
	if (check_volume(from, error))
		return NULL;

	struct pool_record *pool = from->pool ? pool_record_find(from->pool, error) : NULL;

	if (from->pool && !pool)
		return NULL;

	struct volume_record *record = allocate(sizeof(*record), error);

	if (!record)
		return NULL;
	record->vm = vm_get(from->vm, error);
	if (!record->vm) {
		free(record);
		return NULL;
	}
	record->counters = counters_create();
	if (!record->counters) {
		pvfs_fail(error, -ENOMEM, "out of memory");
		vm_put(record->vm);
		free(record);
		return NULL;
	}
	volume_serial(&from->uuid, record->serial);
	snprintf(record->name, sizeof(record->name), "%s", from->name);
	snprintf(record->draft_of, sizeof(record->draft_of), "%s", from->draft_of ?: "");
	record->uuid = from->uuid;
	record->size = from->size_bytes;
	record->block_size = from->block_size;
	record->read_only = from->read_only;
	record->thin = from->thin;
	record->grant = from->grant;
	record->pool = pool;
	record->base = take_base(from);
	pvfs_fail(&record->why, -EAGAIN, "it is being opened");
	TAILQ_INSERT_TAIL(&catalog.volumes, record, link);
	catalog.volume_count++;
	return record;
}

static void free_base(struct base *base)
{
	free(base->bdev);
	free(base->recipe);
	free(base->device);
}

void volume_record_remove(struct volume_record *record)
{
	TAILQ_REMOVE(&catalog.volumes, record, link);
	catalog.volume_count--;
	vm_put(record->vm);
	counters_put(record->counters);
	free_base(&record->base);
	free(record);
}

void pool_record_remove(struct pool_record *record)
{
	struct volume_record *volume, *next;

	TAILQ_FOREACH_SAFE(volume, &catalog.volumes, link, next) {
		if (volume->pool == record)
			volume_record_remove(volume);
	}
	TAILQ_REMOVE(&catalog.pools, record, link);
	free(record->snapshots.names);
	free_base(&record->base);
	free(record);
}

void base_write(const struct base *base, struct spdk_json_write_ctx *w)
{
	spdk_json_write_named_string(w, "base_bdev", base->bdev);
	if (base->device)
		spdk_json_write_named_string(w, "device", base->device);
}

void grant_write(const struct pvfs_grant *grant, struct spdk_json_write_ctx *w)
{
	if (grant->given)
		spdk_json_write_named_uint32(w, "client_uid", grant->uid);
	if (*grant->profile)
		spdk_json_write_named_string(w, "client_profile", grant->profile);
}

void pool_record_write(const struct pool_record *record, struct spdk_json_write_ctx *w)
{
	spdk_json_write_named_string(w, "name", record->name);
	spdk_json_write_named_uuid(w, "uuid", &record->uuid);
	base_write(&record->base, w);
}

uint64_t volume_record_size(const struct volume_record *record)
{
	return record->volume ? record->volume->info.size : record->size;
}

void volume_record_write(const struct volume_record *record, struct spdk_json_write_ctx *w)
{
	spdk_json_write_named_string(w, "name", record->name);
	vm_write(record->vm, w);
	if (record->pool) {
		spdk_json_write_named_string(w, "pool", record->pool->name);
		spdk_json_write_named_bool(w, "thin", record->thin);
	} else {
		base_write(&record->base, w);
	}
	spdk_json_write_named_uint64(w, "size_bytes", volume_record_size(record));
	spdk_json_write_named_uint32(w, "block_size", record->block_size);
	spdk_json_write_named_bool(w, "read_only", record->read_only);
	spdk_json_write_named_uuid(w, "uuid", &record->uuid);
	grant_write(&record->grant, w);
}

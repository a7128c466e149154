/* SPDX-License-Identifier: BSD-3-Clause */
#include "records.h"

#include "stack/upkeep.h"
#include "volume/counters.h"

struct catalog catalog = {
	.pools = TAILQ_HEAD_INITIALIZER(catalog.pools),
	.volumes = TAILQ_HEAD_INITIALIZER(catalog.volumes),
	/* For a program that names no folder of its own. */
	.journal_folder = "/dev/shm",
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

struct pool_record *pool_record_with_uuid(const struct spdk_uuid *uuid)
{
	struct pool_record *record;

	TAILQ_FOREACH(record, &catalog.pools, link) {
		if (!spdk_uuid_compare(&record->uuid, uuid))
			break;
	}
	return record;
}

struct volume_record *volume_record_with_uuid(const struct spdk_uuid *uuid)
{
	struct volume_record *record;

	TAILQ_FOREACH(record, &catalog.volumes, link) {
		if (!spdk_uuid_compare(&record->uuid, uuid))
			break;
	}
	return record;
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

static void base_free(struct base *base)
{
	free(base->bdev);
	free(base->recipe);
	free(base->device);
}

static bool copy_string(char **copy, const char *text)
{
	*copy = text ? strdup(text) : NULL;
	return *copy || !text;
}

/* After a failure too, the base needs base_free(). */
static int base_init(struct base *base, const struct base_spec *spec, struct pvfs_error *error)
{
	if (!copy_string(&base->bdev, spec->bdev) || !copy_string(&base->device, spec->device) ||
	    !copy_string(&base->recipe, spec->recipe))
		return pvfs_fail(error, -ENOMEM, "out of memory");
	return 0;
}

static void *allocate(size_t size, struct pvfs_error *error)
{
	void *record = calloc(1, size);

	if (!record)
		pvfs_fail(error, -ENOMEM, "out of memory");
	return record;
}

static void key_source_free(const struct key_source *key)
{
	free((char *)key->file);
	free((char *)key->credential);
}

int pool_record_set_key(struct pool_record *record, const struct key_source *key,
			struct pvfs_error *error)
{
	char *copy;

	if (key->file && key->credential)
		return pvfs_fail(error, -EINVAL, "give either 'key_file' or 'key_credential'");
	if (!copy_string(&copy, key->file ?: key->credential))
		return pvfs_fail(error, -ENOMEM, "out of memory");

	struct key_source old = record->key;

	record->key = key->file ? (struct key_source){ .file = copy } :
				  (struct key_source){ .credential = copy };
	key_source_free(&old);
	return 0;
}

struct pool_record *pool_record_add(const struct pool_spec *spec, struct pvfs_error *error)
{
	if (spec->name && pool_record_find(spec->name, NULL)) {
		pvfs_fail(error, -EEXIST, "a pool named '%s' already exists", spec->name);
		return NULL;
	}

	struct pool_record *record = allocate(sizeof(*record), error);

	if (!record)
		return NULL;
	snprintf(record->name, sizeof(record->name), "%s", spec->name ?: "");
	record->uuid = spec->uuid;
	pvfs_fail(&record->why, -EAGAIN, "it is being opened");
	TAILQ_INSERT_TAIL(&catalog.pools, record, link);
	record->scrub_interval_s =
		spec->has_scrub_interval ? spec->scrub_interval_s : DEFAULT_SCRUB_INTERVAL_S;
	if (base_init(&record->base, &spec->base, error) ||
	    base_init(&record->mirror, &spec->mirror, error) ||
	    pool_record_set_key(record, &spec->key, error)) {
		pool_record_remove(record);
		return NULL;
	}
	return record;
}

static int check_volume(const struct volume_spec *spec, const struct spdk_uuid *uuid,
			struct pvfs_error *error)
{
	char serial[PVFS_SERIAL_LENGTH + 1];
	const struct volume_record *other;

	if (!spec->pool == !spec->base.bdev)
		return pvfs_fail(error, -EINVAL,
				 "give either 'pool' and 'size_mib', or 'base_bdev'");
	if (catalog.volume_count == PVFS_MAX_VOLUMES)
		return pvfs_fail(error, -ENOSPC, "there are already %d volumes, which is the limit",
				 PVFS_MAX_VOLUMES);

	if (volume_name_check_free(spec->name, error))
		return error->code;

	volume_serial(uuid, serial);
	TAILQ_FOREACH(other, &catalog.volumes, link) {
		if (strcmp(serial, other->serial) == 0)
			return pvfs_fail(error, -EEXIST, "'uuid' gives the serial of volume '%s'",
					 other->name);
	}
	return 0;
}

struct volume_record *volume_record_add(const struct volume_spec *spec, struct pvfs_error *error)
{
	struct spdk_uuid uuid = spec->uuid;

	if (spdk_uuid_is_null(&uuid))
		spdk_uuid_generate(&uuid);
	if (check_volume(spec, &uuid, error))
		return NULL;

	struct pool_record *pool = spec->pool ? pool_record_find(spec->pool, error) : NULL;

	if (spec->pool && !pool)
		return NULL;

	struct volume_record *record = allocate(sizeof(*record), error);

	if (!record)
		return NULL;
	record->vm = vm_get(spec->vm, error);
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
	volume_serial(&uuid, record->serial);
	snprintf(record->name, sizeof(record->name), "%s", spec->name);
	snprintf(record->draft_of, sizeof(record->draft_of), "%s", spec->draft_of ?: "");
	record->uuid = uuid;
	record->size = spec->size;
	record->block_size = spec->block_size;
	record->read_only = spec->read_only;
	record->thin = spec->thin;
	record->grant = spec->grant;
	record->move = spec->move;
	record->pool = pool;
	pvfs_fail(&record->why, -EAGAIN, "it is being opened");
	TAILQ_INSERT_TAIL(&catalog.volumes, record, link);
	catalog.volume_count++;
	record->order = ++catalog.volumes_added;
	if (base_init(&record->base, &spec->base, error)) {
		volume_record_remove(record);
		return NULL;
	}
	return record;
}

void volume_record_remove(struct volume_record *record)
{
	TAILQ_REMOVE(&catalog.volumes, record, link);
	catalog.volume_count--;
	job_end(&record->job,
		record->job.is_cancelled ?
			&job_cancelled :
			&(struct pvfs_error){ -ENODEV, "its draft has been deleted" });
	vm_put(record->vm);
	counters_put(record->counters);
	base_free(&record->base);
	free(record);
}

const struct volume_record *volume_record_next_paced(const struct volume_record *record)
{
	uint64_t order = record->order, removed = catalog.volumes_added - catalog.volume_count;

	fiber_pace();
	if (removed == catalog.volumes_added - catalog.volume_count)
		return TAILQ_NEXT(record, link);
	TAILQ_FOREACH(record, &catalog.volumes, link) {
		if (record->order > order)
			break;
	}
	return record;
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
	key_source_free(&record->key);
	base_free(&record->mirror);
	base_free(&record->base);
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

void pool_record_write_sources(const struct pool_record *record, struct spdk_json_write_ctx *w)
{
	base_write(&record->base, w);
	if (record->mirror.bdev)
		spdk_json_write_named_string(w, "mirror_bdev", record->mirror.bdev);
	if (record->key.file)
		spdk_json_write_named_string(w, "key_file", record->key.file);
	if (record->key.credential)
		spdk_json_write_named_string(w, "key_credential", record->key.credential);
}

void pool_record_write(const struct pool_record *record, struct spdk_json_write_ctx *w)
{
	spdk_json_write_named_string(w, "name", record->name);
	spdk_json_write_named_uuid(w, "uuid", &record->uuid);
	pool_record_write_sources(record, w);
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

int refuse_if_draft(const struct volume_record *record, struct pvfs_error *error)
{
	if (!volume_is_draft(record))
		return 0;
	return pvfs_fail(error, -EBUSY, "volume '%s' is an import that has not finished",
			 record->name);
}

int refuse_if_waiting(const struct volume_record *record, struct pvfs_error *error)
{
	struct lease *lease = record->volume ? record->volume->own_device.lease : NULL;

	if (!lease || lease_comes_to_rest(lease))
		return 0;
	return pvfs_fail(error, -EBUSY, "volume '%s' is waiting for its storage to answer",
			 record->name);
}

int refuse_if_larger(const struct pool_disk *snapshot, const struct pool_disk *volume,
		     struct pvfs_error *error)
{
	if (snapshot->entry.size <= volume->entry.size)
		return 0;
	return pvfs_fail(error, -EINVAL,
			 "snapshot '%s@%s' is larger than its volume: first resize that to %lu MiB",
			 volume->entry.name, snapshot->entry.name, snapshot->entry.size >> 20);
}

int refuse_if_attached(const struct volume_record *record, struct pvfs_error *error)
{
	if (!volume_in_use(record->volume))
		return 0;
	return pvfs_fail(error, -EBUSY, "volume '%s' is attached: detach it from its VM first",
			 record->name);
}

struct pool *pool_if_online(const struct pool_record *record, struct pvfs_error *error)
{
	if (!record->stack)
		pvfs_fail(error, -ENODEV, "pool '%s' is offline: %s", record->name,
			  record->why.text);
	return record->stack ? record->stack->pool : NULL;
}

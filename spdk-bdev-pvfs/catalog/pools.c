/* SPDX-License-Identifier: BSD-3-Clause */
#include "pools.h"

#include "layers/mirror/witness.h"
#include "online.h"
#include "params.h"
#include "stack/envelope.h"
#include "state.h"
#include "wakeup.h"

static bool is_served(const struct pool_disk *disk)
{
	return disk->entry.kind == DISK_VOLUME &&
	       (disk->entry.state == DISK_WHOLE || disk->entry.state == DISK_LEAVING);
}

static struct volume_record *record_of(const struct pool_record *pool, const struct pool_disk *disk)
{
	struct volume_record *volume = volume_record_with_uuid(&disk->entry.uuid);

	return volume && volume->pool == pool && !volume_is_draft(volume) &&
			       (!volume->disk || volume->disk == disk) ?
		       volume :
		       NULL;
}

/* The state file lags if pvfsd died in the middle of a change. */
static int follow_entry(struct volume_record *volume, const struct disk_entry *entry,
			struct pvfs_error *error)
{
	volume->size = entry->size;
	volume->thin = entry->thin;
	if (strcmp(volume->name, entry->name) != 0 && name_is_valid(entry->name)) {
		if (volume_name_check_free(entry->name, error))
			return error->code;
		memcpy(volume->name, entry->name, sizeof(volume->name));
	}
	if (strcmp(volume->vm->name, entry->vm) == 0)
		return 0;

	struct vm *vm = vm_get(entry->vm, error);

	if (!vm)
		return error->code;
	vm_put(volume->vm);
	volume->vm = vm;
	volume->grant = (struct pvfs_grant){ 0 };
	return 0;
}

static struct volume_record *add_record(const struct pool_record *pool,
					const struct disk_entry *entry, struct pvfs_error *error)
{
	struct volume_spec found = {
		.name = entry->name,
		.vm = entry->vm,
		.pool = pool->name,
		.uuid = entry->uuid,
		.block_size = entry->block_size,
		.thin = entry->thin,
		.read_only = entry->read_only,
	};

	if (!name_is_valid(entry->name)) {
		pvfs_fail(error, -EUCLEAN, "a volume in the pool has a name that is not allowed");
		return NULL;
	}

	struct volume_record *volume = volume_record_add(&found, error);

	if (volume)
		volume->is_unclaimed = entry->state == DISK_LEAVING;
	return volume;
}

int pool_match_records(struct pool_record *record, struct pvfs_error *error)
{
	struct volume_record *volume, *next;
	struct pool_disk *disk;
	int rc = 0;

	/* Those that are gone go first, since another may have the name of one. */
	POOL_FOR_EACH_DISK(disk, record->stack->pool) {
		volume = is_served(disk) ? record_of(record, disk) : NULL;
		if (volume)
			volume->disk = disk;
	}
	TAILQ_FOREACH_SAFE(volume, &catalog.volumes, link, next) {
		if (volume->pool == record && !volume->disk)
			volume_record_remove(volume);
	}
	POOL_FOR_EACH_DISK(disk, record->stack->pool) {
		if (!is_served(disk))
			continue;
		volume = record_of(record, disk);
		/* See departures.h. */
		disk->is_second =
			!volume && disk->entry.move && volume_record_with_uuid(&disk->entry.uuid);
		if (disk->is_second)
			continue;
		volume = volume ?: add_record(record, &disk->entry, error);
		/* One volume that cannot be served does not keep the others away. */
		if (!volume) {
			rc = error->code;
			continue;
		}
		volume->disk = disk;
		rc = follow_entry(volume, &disk->entry, error) ?: rc;
	}
	return rc;
}

int pool_resume(struct pool_record *record)
{
	struct stack_options options = { .pool.intent = POOL_RESUME };
	const struct base *bases[] = { &record->base, &record->mirror };

	for (int i = 0; i < 2 && bases[i]->bdev; i++) {
		struct pvfs_error why;

		if (base_remake(bases[i], &why))
			options.drives[i].absence = why;
	}
	if (!record->mirror.bdev && options.drives[0].absence.code)
		return (record->why = options.drives[0].absence).code;

	struct pool_stack *stack = pool_open_stack(record, &options);
	struct pvfs_error error;

	if (!stack)
		return record->why.code;
	if (stack_start(stack, &error)) {
		stack_close(stack, false);
		return (record->why = error).code;
	}
	pool_attach_stack(record, stack);
	return 0;
}

static int take_name_from_drive(struct pool_record *record, struct pvfs_error *error)
{
	const char *name = pool_identity(record->stack->pool)->name;

	if (!name_is_valid(name) || pool_record_find(name, NULL))
		return pvfs_fail(error, -EEXIST,
				 "the pool's own name cannot be used here: give it a 'name'");
	memcpy(record->name, name, sizeof(record->name));
	return 0;
}

static int check_bdev_names(const struct pool_record *record, struct pvfs_error *error)
{
	const struct volume_record *volume;

	TAILQ_FOREACH(volume, &catalog.volumes, link) {
		if (volume->pool == record && spdk_bdev_get_by_name(volume->name))
			return pvfs_fail(error, -EEXIST, "a bdev named '%s' already exists",
					 volume->name);
	}
	return 0;
}

static int open_volumes(const struct pool_record *record, struct pvfs_error *error)
{
	struct volume_record *volume;

	TAILQ_FOREACH(volume, &catalog.volumes, link) {
		if (volume->pool == record && volume_bring_online(volume) &&
		    volume->disk->entry.state != DISK_LEAVING)
			return pvfs_fail(error, volume->why.code, "volume '%s': %s", volume->name,
					 volume->why.text);
		fiber_pace();
	}
	return 0;
}

static void close_and_remove(struct pool_record *record)
{
	record->leaving = true;
	pool_take_offline(record);
	if (record->mirror.bdev)
		witness_remove(catalog.state_folder, &record->uuid);
	pool_record_remove(record);
}

/* The drive is written only when all else that can be known beforehand has gone well. */
static int adopt_pool(struct pool_record *record, struct pvfs_error *error)
{
	if (!*record->name && take_name_from_drive(record, error))
		return error->code;
	if (pool_match_records(record, error))
		return error->code;
	if (check_bdev_names(record, error))
		return error->code;
	if (state_save(error))
		return error->code;
	if (stack_start(record->stack, error))
		return error->code;
	return open_volumes(record, error);
}

struct pool_record *catalog_add_pool(const struct pool_spec *spec,
				     const struct stack_options *options, struct pvfs_error *error)
{
	struct pool_record *record = pool_record_add(spec, error);

	if (!record)
		return NULL;

	struct pool_stack *stack = pool_open_stack(record, options);

	if (!stack) {
		*error = record->why;
		pool_record_remove(record);
		return NULL;
	}
	pool_attach_stack(record, stack);
	if (adopt_pool(record, error) == 0) {
		/* It may decide a move. */
		reconcile_soon();
		return record;
	}
	close_and_remove(record);
	state_save_or_warn();
	return NULL;
}

int catalog_grow_pool(const char *name, struct pvfs_error *error)
{
	struct pool_record *record = pool_record_find(name, error);

	if (!record || !pool_if_online(record, error))
		return error->code;
	return stack_grow(record->stack, error);
}

int catalog_set_scrub_interval(struct pool_record *record, uint64_t interval_s,
			       struct pvfs_error *error)
{
	uint64_t before = record->scrub_interval_s;

	record->scrub_interval_s = interval_s;
	if (state_save(error)) {
		record->scrub_interval_s = before;
		return error->code;
	}
	if (record->stack) {
		record->stack->scrub_interval_s = interval_s;
		record->stack->scrub_not_before = 0;
	}
	return 0;
}

static int save_key(struct pool_record *record, const struct key_source *key,
		    struct pvfs_error *error)
{
	struct key_source old = record->key;

	record->key = *key;

	int rc = state_save(error);

	record->key = old;
	return rc ?: pool_record_set_key(record, key, error);
}

/* Whichever secret the state file names after a crash opens the pool. */
static int change_secret(struct pool_record *record, const struct key_source *key,
			 struct pvfs_error *error)
{
	struct pool_stack *stack = record->stack;

	if (stack->mirror && current_in(stack->mirror->roles) != BOTH_HALVES)
		return pvfs_fail(
			error, -EBUSY,
			"pool '%s' has a drive that would keep the old key: wait for its rebuild, or detach it",
			record->name);
	if (envelope_add_secret(stack, key, error) || save_key(record, key, error)) {
		envelope_keep_secret(stack, false, &(struct pvfs_error){ 0 });
		return error->code;
	}
	if (envelope_keep_secret(stack, true, error))
		return error->code;
	if (stack->mirror && current_in(stack->mirror->roles) != BOTH_HALVES)
		return pvfs_fail(
			error, -EIO,
			"pool '%s' has its new key, but a drive failed meanwhile, which the old key still opens",
			record->name);
	return 0;
}

int catalog_set_pool_key(struct pool_record *record, const struct key_source *key,
			 struct pvfs_error *error)
{
	if (!key->file == !key->credential)
		return pvfs_fail(error, -EINVAL, "give either 'key_file' or 'key_credential'");
	if (!record->key.file && !record->key.credential)
		return pvfs_fail(
			error, -EINVAL,
			"pool '%s' is not encrypted: make one that is, and move its volumes there",
			record->name);
	if (record->stack)
		return change_secret(record, key, error);

	/* Its secret has only moved. */
	struct key_source old = record->key;

	record->key = *key;

	int rc = pool_resume(record);

	record->key = old;
	if (rc)
		return (*error = record->why).code;
	rc = pool_match_records(record, error);
	reconcile_soon();
	return save_key(record, key, error) ?: rc;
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

/* SPDX-License-Identifier: BSD-3-Clause */
#include "snapshot_names.h"

#include "support/json_text.h"

static bool is_snapshot(const struct pool_disk *disk)
{
	return disk->entry.kind == DISK_SNAPSHOT && !disk->entry.draft;
}

static struct pool_disk *find_in(const struct pool *pool, const char *name)
{
	struct pool_disk *disk;

	POOL_FOR_EACH_DISK(disk, pool) {
		if (is_snapshot(disk) && strcmp(disk->entry.name, name) == 0)
			return disk;
	}
	return NULL;
}

static bool has_snapshot(const struct pool_record *record, const char *name)
{
	if (record->stack)
		return find_in(record->stack->pool, name);
	for (size_t i = 0; i < record->snapshots.count; i++) {
		if (strcmp(record->snapshots.names[i], name) == 0)
			return true;
	}
	return false;
}

/* The one pool that a name without a pool can mean. */
static struct pool_record *only_pool_with(const char *name, struct pvfs_error *error)
{
	struct pool_record *record, *found = NULL, *unknown = NULL;

	TAILQ_FOREACH(record, &catalog.pools, link) {
		if (!record->stack && !record->snapshots.names)
			unknown = record;
		if (!has_snapshot(record, name))
			continue;
		if (found) {
			pvfs_fail(error, -ENOTUNIQ,
				  "several pools have a snapshot of that name: say %s/%s or %s/%s",
				  found->name, name, record->name, name);
			return NULL;
		}
		found = record;
	}
	if (!found)
		pvfs_fail(error, -ENODEV, "there is no snapshot '%s' in any pool that is online",
			  name);
	else if (unknown)
		pvfs_fail(
			error, -ENOTUNIQ,
			"pool '%s' is offline, and may have a snapshot of that name too: say %s/%s",
			unknown->name, found->name, name);
	return unknown ? NULL : found;
}

static struct pool_record *pool_named(const char *text, size_t length, struct pvfs_error *error)
{
	char name[PVFS_NAME_MAX + 2];

	snprintf(name, sizeof(name), "%.*s", (int)length, text);
	return pool_record_find(name, error);
}

struct pool_disk *snapshot_find(const char *reference, struct pool_record **in,
				struct pvfs_error *error)
{
	const char *slash = strchr(reference, '/'), *name = slash ? slash + 1 : reference;

	*in = slash ? pool_named(reference, (size_t)(slash - reference), error) :
		      only_pool_with(name, error);
	if (!*in || !pool_if_online(*in, error))
		return NULL;

	struct pool_disk *snapshot = find_in((*in)->stack->pool, name);

	if (!snapshot)
		pvfs_fail(error, -ENODEV, "there is no snapshot '%s' in pool '%s'", name,
			  (*in)->name);
	return snapshot;
}

int snapshot_name_check_free(const char *name, const struct pool_record *besides,
			     struct pvfs_error *error)
{
	const struct pool_record *record;

	TAILQ_FOREACH(record, &catalog.pools, link) {
		if (record != besides && has_snapshot(record, name))
			return pvfs_fail(error, -EEXIST,
					 "a snapshot named '%s' already exists, in pool '%s'%s",
					 name, record->name,
					 record->stack ? "" : ", which is offline");
	}
	return 0;
}

/* Without memory the names are unknown, which is safe. */
static bool make_room(struct snapshot_names *snapshots, size_t count)
{
	free(snapshots->names);
	*snapshots = (struct snapshot_names){ calloc(count + 1, sizeof(*snapshots->names)), 0 };
	return snapshots->names;
}

void snapshot_names_remember(struct pool_record *record)
{
	struct snapshot_names *snapshots = &record->snapshots;
	const struct pool_disk *disk;

	if (!record->stack || !make_room(snapshots, contents_of(record->stack->pool)->disks.count))
		return;
	POOL_FOR_EACH_DISK(disk, record->stack->pool) {
		if (is_snapshot(disk))
			memcpy(snapshots->names[snapshots->count++], disk->entry.name,
			       sizeof(*snapshots->names));
	}
}

void snapshot_names_write(struct spdk_json_write_ctx *w)
{
	struct pool_record *record;

	TAILQ_FOREACH(record, &catalog.pools, link) {
		snapshot_names_remember(record);
		if (record->leaving || !record->snapshots.names)
			continue;
		spdk_json_write_object_begin(w);
		spdk_json_write_named_string(w, "pool", record->name);
		spdk_json_write_named_array_begin(w, "names");
		for (size_t i = 0; i < record->snapshots.count; i++, fiber_pace())
			spdk_json_write_string(w, record->snapshots.names[i]);
		spdk_json_write_array_end(w);
		spdk_json_write_object_end(w);
	}
}

int snapshot_names_read(const struct spdk_json_val *object, struct pvfs_error *error)
{
	const struct spdk_json_val *names = json_member(object, "names");
	char pool[PVFS_NAME_MAX + 1];

	if (!json_copy_string(json_member(object, "pool"), pool, sizeof(pool)) || !names ||
	    names->type != SPDK_JSON_VAL_ARRAY_BEGIN)
		return pvfs_fail(error, -EINVAL, "a list of snapshots lacks its 'pool' or 'names'");

	struct pool_record *record = pool_record_find(pool, error);

	if (!record)
		return error->code;

	struct snapshot_names *snapshots = &record->snapshots;

	if (!make_room(snapshots, names->len))
		return pvfs_fail(error, -ENOMEM, "out of memory");
	for (const struct spdk_json_val *name = NULL; (name = json_element(names, name));) {
		if (!json_copy_string(name, snapshots->names[snapshots->count++],
				      sizeof(*snapshots->names)))
			return pvfs_fail(error, -EINVAL, "pool '%s' has a bad snapshot name", pool);
	}
	return 0;
}

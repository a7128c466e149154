/* SPDX-License-Identifier: BSD-3-Clause */
#include "snapshot_names.h"

#include "support/json_text.h"

/* What is NULL matches all. Two matches are enough to refuse. */
struct search {
	const char *pool, *volume, *name;
	unsigned int count;
	struct match {
		struct pool_record *pool;
		struct pool_disk *disk; /* NULL if the pool is offline */
		char name[ORIGIN_MAX + 1];
	} matches[2];
	const struct pool_record *unknown; /* that is offline, and may have any name */
};

static bool is_snapshot(const struct pool_disk *disk)
{
	return disk->entry.kind == DISK_SNAPSHOT && disk->entry.state == DISK_WHOLE;
}

static void consider(struct search *search, struct pool_record *pool, struct pool_disk *disk,
		     const char *volume, const char *name)
{
	if (search->count == 2 || (search->name && strcmp(search->name, name) != 0) ||
	    (search->volume && strcmp(search->volume, volume) != 0))
		return;

	struct match *match = &search->matches[search->count++];

	match->pool = pool;
	match->disk = disk;
	snprintf(match->name, sizeof(match->name), "%.*s@%.*s", PVFS_NAME_MAX, volume,
		 PVFS_NAME_MAX, name);
}

static void search_pool(struct search *search, struct pool_record *record)
{
	struct pool_disk *disk;

	if (record->stack) {
		POOL_FOR_EACH_DISK(disk, record->stack->pool) {
			if (is_snapshot(disk))
				consider(search, record, disk, disk->entry.origin,
					 disk->entry.name);
		}
		return;
	}
	if (!record->snapshots.names) {
		search->unknown = record;
		return;
	}
	for (size_t i = 0; i < record->snapshots.count; i++, fiber_pace()) {
		char volume[ORIGIN_MAX + 1],
			*name = memcpy(volume, record->snapshots.names[i], sizeof(volume));

		strsep(&name, "@");
		consider(search, record, NULL, volume, name ?: "");
	}
}

static void search_pools(struct search *search)
{
	struct pool_record *record;

	TAILQ_FOREACH(record, &catalog.pools, link) {
		if (!search->pool || strcmp(search->pool, record->name) == 0)
			search_pool(search, record);
	}
}

/* Cuts off what comes before the mark, or gives NULL. */
static const char *take_prefix(char **text, const char *mark)
{
	return strstr(*text, mark) ? strsep(text, mark) : NULL;
}

static int check_one_match(const struct search *search, const char *reference,
			   struct pvfs_error *error)
{
	const struct match *first = &search->matches[0], *second = &search->matches[1];

	if (search->count == 2 && strcmp(first->name, second->name) != 0)
		return pvfs_fail(error, -ENOTUNIQ,
				 "several volumes have a snapshot of that name: say %s or %s",
				 first->name, second->name);
	if (search->count == 2)
		return pvfs_fail(error, -ENOTUNIQ,
				 "several pools have a snapshot of that name: say %s/%s or %s/%s",
				 first->pool->name, first->name, second->pool->name, second->name);
	if (!search->count && search->pool)
		return pvfs_fail(error, -ENODEV, "there is no snapshot '%s' in pool '%s'",
				 strchr(reference, '/') + 1, search->pool);
	if (!search->count)
		return pvfs_fail(error, -ENODEV,
				 "there is no snapshot '%s' in any pool that is online", reference);
	if (search->unknown)
		return pvfs_fail(
			error, -ENOTUNIQ,
			"pool '%s' is offline, and may have a snapshot of that name too: say %s/%s",
			search->unknown->name, first->pool->name, reference);
	return 0;
}

struct pool_disk *snapshot_find(const char *reference, struct pool_record **in,
				struct pvfs_error *error)
{
	/* What is cut off here is too long to match. */
	char text[4 * (PVFS_NAME_MAX + 1)], *rest = text;
	struct search search = { 0 };

	snprintf(text, sizeof(text), "%s", reference);
	search.pool = take_prefix(&rest, "/");
	search.volume = take_prefix(&rest, "@");
	search.name = rest;
	if (search.pool) {
		*in = pool_record_find(search.pool, error);
		if (!*in || !pool_if_online(*in, error))
			return NULL;
	}
	search_pools(&search);
	if (check_one_match(&search, reference, error))
		return NULL;
	*in = search.matches[0].pool;
	return pool_if_online(*in, error) ? search.matches[0].disk : NULL;
}

int snapshot_name_check_free(const char *volume, const char *name, struct pvfs_error *error)
{
	struct search search = { .volume = volume, .name = name };
	const struct match *match = &search.matches[0];

	search_pools(&search);
	if (!search.count)
		return 0;
	return pvfs_fail(error, -EEXIST, "a snapshot named '%s' already exists, in pool '%s'%s",
			 match->name, match->pool->name, match->disk ? "" : ", which is offline");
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
			disk_full_name(disk, snapshots->names[snapshots->count++]);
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

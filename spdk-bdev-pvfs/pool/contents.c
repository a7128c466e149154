/* SPDX-License-Identifier: BSD-3-Clause */
#include "contents.h"

#include "spdk/util.h"
#include "support/fiber.h"

/* Of the first disk whose id is not below `id`. */
static size_t index_of(const struct contents *contents, uint64_t id)
{
	size_t low = 0, high = contents->disks.count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (contents->disks.items[middle]->id < id)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct pool_disk *contents_next(const struct contents *contents, uint32_t id)
{
	size_t index = index_of(contents, (uint64_t)id + 1);

	return index < contents->disks.count ? contents->disks.items[index] : NULL;
}

struct pool_disk *contents_find(const struct contents *contents, uint32_t id)
{
	struct pool_disk *disk = contents_next(contents, id - 1);

	return disk && disk->id == id ? disk : NULL;
}

void disk_full_name(const struct pool_disk *disk, char name[ORIGIN_MAX + 1])
{
	if (disk->entry.kind == DISK_SNAPSHOT)
		snprintf(name, ORIGIN_MAX + 1, "%.*s@%s", PVFS_NAME_MAX, disk->entry.origin,
			 disk->entry.name);
	else
		memcpy(name, disk->entry.name, sizeof(disk->entry.name));
}

static uint64_t thick_clusters(const struct disk_entry *entry)
{
	return entry->kind == DISK_VOLUME && !entry->thin ? entry->size / CLUSTER_BYTES : 0;
}

uint64_t disk_reservation(const struct pool_disk *disk, const struct disk_entry *entry)
{
	/* It can recall what it has lent. Until then, their copies take what is spare. */
	uint64_t has = disk->loans ? disk->lent : disk->map.owned + disk->new_places;

	return thick_clusters(entry) - spdk_min(has, thick_clusters(entry));
}

void contents_account(struct contents *contents, struct pool_disk *disk)
{
	uint64_t clusters = thick_clusters(&disk->entry);

	contents->reserved -= disk->reserved;
	contents->promised_bytes -= disk->promised_bytes;
	disk->reserved = disk_reservation(disk, &disk->entry);
	/* It may copy each leaf that it shares, and give each cluster two extents of its own. */
	disk->promised_bytes =
		clusters ? (disk->map.extents + 2 * clusters) * sizeof(struct extent) : 0;
	contents->reserved += disk->reserved;
	contents->promised_bytes += disk->promised_bytes;
}

static void set_entry(struct contents *contents, struct pool_disk *disk,
		      const struct disk_entry *entry)
{
	contents->record_bytes += entry_record_bytes(entry) - disk->record_bytes;
	disk->record_bytes = entry_record_bytes(entry);
	disk->family->wiping += (entry->state == DISK_WIPING) - (disk->entry.state == DISK_WIPING);
	disk->entry = *entry;
	/* The second is for the next backup, if the latest fails. */
	disk->map.borders.latest = entry->mark_count ? entry->marks[0].generation + 1 : 0;
	disk->map.borders.earlier = entry->mark_count > 1 ? entry->marks[1].generation + 1 : 0;
}

bool disk_is_snapshot_of(const struct pool_disk *disk, const struct pool_disk *volume)
{
	return disk->entry.kind == DISK_SNAPSHOT && disk->family == volume->family &&
	       strcmp(disk->entry.origin, volume->entry.name) == 0 &&
	       strcmp(disk->entry.vm, volume->entry.vm) == 0;
}

bool disk_has_volume(const struct pool_disk *snapshot)
{
	const struct pool_disk *disk;

	TAILQ_FOREACH(disk, &snapshot->family->disks, link) {
		if (disk->entry.kind == DISK_VOLUME && disk->entry.state == DISK_WHOLE &&
		    disk_is_snapshot_of(snapshot, disk))
			return true;
	}
	return false;
}

/* A volume's snapshots take its new name and VM in the same record, and so do clones' origins. */
static void rename_relatives(struct contents *contents, const struct pool_disk *volume,
			     const struct disk_entry *to)
{
	size_t length = strlen(volume->entry.name);
	struct pool_disk *disk;

	if (strcmp(to->name, volume->entry.name) == 0 && strcmp(to->vm, volume->entry.vm) == 0)
		return;
	TAILQ_FOREACH(disk, &volume->family->disks, link) {
		const char *origin = disk->entry.origin;
		bool is_its_own = disk_is_snapshot_of(disk, volume);

		if (!is_its_own &&
		    (strncmp(origin, volume->entry.name, length) != 0 || origin[length] != '@'))
			continue;

		struct disk_entry entry = disk->entry;

		snprintf(entry.origin, sizeof(entry.origin), "%s%s", to->name, origin + length);
		if (is_its_own)
			memcpy(entry.vm, to->vm, sizeof(entry.vm));
		set_entry(contents, disk, &entry);
	}
}

static struct family *find_family(const struct contents *contents, uint32_t id)
{
	struct family *family;

	LIST_FOREACH(family, &contents->families, link) {
		if (family->id == id)
			break;
	}
	return family;
}

static struct family *new_family(struct contents *contents, uint32_t id)
{
	struct family *family = memory_allocate(sizeof(*family));

	family->id = id;
	TAILQ_INIT(&family->disks);
	LIST_INSERT_HEAD(&contents->families, family, link);
	return family;
}

void family_put(struct family *family)
{
	if (--family->references)
		return;
	LIST_REMOVE(family, link);
	free(family->marked.items);
	free(family);
}

void family_mark(struct family *family, uint64_t leaf)
{
	uint64_t bit = UINT64_C(1) << leaf % 64;

	while (family->marked.count <= leaf / 64)
		ARRAY_APPEND(family->marked, 0);
	family->marked_count += !(family->marked.items[leaf / 64] & bit);
	family->marked.items[leaf / 64] |= bit;
}

bool family_take_mark(struct family *family, uint64_t *leaf)
{
	for (; *leaf / 64 < family->marked.count; *leaf = (*leaf | 63) + 1) {
		uint64_t *word = &family->marked.items[*leaf / 64];

		if (*word >> *leaf % 64) {
			*leaf += __builtin_ctzll(*word >> *leaf % 64);
			*word &= ~(UINT64_C(1) << *leaf % 64);
			family->marked_count--;
			return true;
		}
	}
	return false;
}

static struct pool_disk *new_disk(struct contents *contents, uint32_t id, struct family *family,
				  const struct disk_entry *entry)
{
	struct pool_disk *disk = memory_allocate(sizeof(*disk));

	disk->id = contents->last_id = id;
	disk->family = family ?: new_family(contents, id);
	set_entry(contents, disk, entry);
	disk->family->references++;
	TAILQ_INSERT_TAIL(&disk->family->disks, disk, link);
	ARRAY_APPEND(contents->disks, disk);
	return disk;
}

struct pool_disk *contents_add(struct contents *contents, const struct disk_entry *entry,
			       const struct pool_disk *parent)
{
	if (!entry_is_valid(entry))
		return NULL;

	struct pool_disk *disk =
		new_disk(contents, contents->last_id + 1, parent ? parent->family : NULL, entry);

	if (parent) {
		map_clone(&disk->map, &parent->map);
		disk->parent = parent->id;
	}
	return disk;
}

static struct pool_disk *load_disk(struct contents *contents, const struct disk_record *record,
				   const struct disk_entry *entry, struct map_loader *loader)
{
	if (record->generation > MAX_GENERATION || record->family > record->disk)
		return NULL;

	struct family *family =
		record->family == record->disk ? NULL : find_family(contents, record->family);
	struct pool_disk *disk = new_disk(contents, record->disk,
					  family ?: new_family(contents, record->family), entry);

	disk->parent = record->parent;
	disk->map.generation = record->generation;
	return map_load_root(loader, &disk->map, record->root) ? disk : NULL;
}

static struct pool_disk *make_disk(struct contents *contents, const struct disk_record *record,
				   const struct disk_entry *entry)
{
	struct pool_disk *source = contents_find(contents, record->source);

	if (!source)
		return record->source ? NULL : new_disk(contents, record->disk, NULL, entry);
	if (source->entry.kind == entry->kind || source->map.generation == MAX_GENERATION)
		return NULL;

	struct pool_disk *disk = new_disk(contents, record->disk, source->family, entry);

	if (entry->kind == DISK_VOLUME) {
		map_clone(&disk->map, &source->map);
		disk->parent = source->id;
	} else {
		map_snapshot(&disk->map, &source->map);
		source->parent = disk->id;
		contents_account(contents, source);
	}
	return disk;
}

static bool apply_disk(struct contents *contents, const struct disk_record *record,
		       struct map_loader *loader)
{
	struct pool_disk *disk = contents_find(contents, record->disk);
	struct disk_entry entry;

	if (!entry_read(record, &entry))
		return false;
	if (disk && (entry.kind != disk->entry.kind || loader))
		return false;
	if (disk && entry.kind == DISK_VOLUME)
		rename_relatives(contents, disk, &entry);
	if (disk)
		set_entry(contents, disk, &entry);
	else if (record->disk > contents->last_id && contents->disks.count < POOL_MAX_DISKS)
		disk = loader ? load_disk(contents, record, &entry, loader) :
				make_disk(contents, record, &entry);
	if (disk)
		contents_account(contents, disk);
	return disk;
}

static void remove_disk(struct contents *contents, struct pool_disk *disk)
{
	size_t index = index_of(contents, disk->id);
	/* All that a volume shares, its latest snapshot has too. */
	const struct pool_disk *parent = contents_find(contents, disk->parent);
	struct deleted_map deleted = {
		.tree.root = disk->map.tree.root,
		.family = disk->family,
		.may_leave_gaps = disk->entry.kind == DISK_SNAPSHOT || !parent,
	};

	ARRAY_APPEND(contents->deleted, deleted);
	contents->reserved -= disk->reserved;
	disk->family->wiping -= disk->entry.state == DISK_WIPING;
	contents->record_bytes -= disk->record_bytes;
	contents->promised_bytes -= disk->promised_bytes;
	TAILQ_REMOVE(&disk->family->disks, disk, link);
	memmove((void *)&contents->disks.items[index], (void *)&contents->disks.items[index + 1],
		(--contents->disks.count - index) * sizeof(void *));
	free(disk);
}

static bool apply_delete(struct contents *contents, const struct delete_record *record)
{
	struct pool_disk *disk = contents_find(contents, record->disk);

	if (disk)
		remove_disk(contents, disk);
	return disk;
}

static bool apply_rollback(struct contents *contents, const struct rollback_record *record)
{
	struct pool_disk *disk = contents_find(contents, record->disk);
	const struct pool_disk *snapshot = contents_find(contents, record->snapshot);

	if (!disk || !snapshot || disk->entry.kind != DISK_VOLUME ||
	    snapshot->entry.kind != DISK_SNAPSHOT || disk->family != snapshot->family)
		return false;

	struct deleted_map deleted = {
		{ .root = disk->map.tree.root }, disk->family, true, disk->id
	};
	struct disk_entry entry = disk->entry;
	uint32_t generation = disk->map.generation;

	ARRAY_APPEND(contents->deleted, deleted);
	disk->family->references++;
	map_clone(&disk->map, &snapshot->map);
	disk->map.generation = spdk_max(generation, (uint32_t)disk->map.generation);
	disk->parent = snapshot->id;
	entry.mark_count = 0;
	set_entry(contents, disk, &entry);
	contents_account(contents, disk);
	return true;
}

static bool apply_change(struct contents *contents, const struct change_record *record)
{
	struct pool_disk *disk = contents_find(contents, record->disk);
	uint64_t offset = record->offset, length = record->length, place = record->place;

	if (!disk || disk->entry.kind != DISK_VOLUME || length > LEAF_BYTES - offset % LEAF_BYTES ||
	    offset >= disk->entry.size ||
	    (offset | length) % (place ? BLOCK_BYTES : SECTOR_BYTES) || place > MAX_CLUSTERS ||
	    place + (offset % CLUSTER_BYTES + length - 1) / CLUSTER_BYTES * (place != 0) >=
		    contents->forest.space.places)
		return false;

	uint64_t clusters = disk->map.clusters;

	if (!length)
		map_touch_leaf(&contents->forest, &disk->map, offset / LEAF_BYTES);
	else if (place)
		map_assign(&contents->forest, &disk->map, offset, length, place);
	else
		map_clear(&contents->forest, &disk->map, offset, length);
	/* A cluster that it has discarded does not come back with a loan, and a new one is its own.
	 */
	disk->lent = spdk_max(disk->lent + disk->map.clusters, clusters) - clusters;
	contents_account(contents, disk);
	return true;
}

static bool apply_move(struct contents *contents, const struct move_record *record)
{
	struct family *family = find_family(contents, record->family);
	struct move move = { .from = record->from,
			     .to = record->to,
			     .cluster = record->cluster % CLUSTERS_PER_LEAF };
	struct pool_disk *disk;
	struct borders borders = { 0 };

	if (!family || !move.from || !move.to || move.to >= contents->forest.space.places)
		return false;
	TAILQ_FOREACH(disk, &family->disks, link) {
		if (disk->map.borders.latest > borders.latest)
			borders = disk->map.borders;
	}
	TAILQ_FOREACH(disk, &family->disks, link) {
		map_apply_move(&contents->forest, &disk->map, record->cluster / CLUSTERS_PER_LEAF,
			       &move, borders);
		contents->steps++;
		fiber_pace();
	}
	return true;
}

static bool apply(struct contents *contents, const union any_record *any, struct map_loader *loader)
{
	size_t size = any->record.size;

	switch (any->record.type) {
	case RECORD_DISK:
		return apply_disk(contents, &any->disk, loader);
	case RECORD_DELETE:
		return size == sizeof(any->delete) && apply_delete(contents, &any->delete);
	case RECORD_CHANGE:
		return size == sizeof(any->change) && apply_change(contents, &any->change);
	case RECORD_MOVE:
		return size == sizeof(any->move) && apply_move(contents, &any->move);
	case RECORD_ROLLBACK:
		return size == sizeof(any->rollback) && apply_rollback(contents, &any->rollback);
	default:
		return false;
	}
}

int contents_apply(struct contents *contents, const union any_record *record,
		   struct map_loader *loader)
{
	contents->steps++;
	return apply(contents, record, loader) ? 0 : -EUCLEAN;
}

struct family *contents_release_deleted(struct contents *contents)
{
	struct deleted_map *oldest = contents->deleted.items;
	uint64_t leaf;

	/* The array may move during a wait. */
	for (; oldest->tree.root; fiber_pace(), oldest = contents->deleted.items) {
		struct pool_disk *owner = contents_find(contents, oldest->owner);
		uint64_t used = contents->forest.space.used;

		if (tree_release_step(&contents->forest, &oldest->tree, &leaf) &&
		    oldest->may_leave_gaps)
			family_mark(oldest->family, leaf);
		if (owner) {
			owner->map.owned -=
				spdk_min(owner->map.owned, used - contents->forest.space.used);
			contents_account(contents, owner);
		}
	}

	struct family *family = oldest->family;

	memmove(oldest, oldest + 1, --contents->deleted.count * sizeof(*oldest));
	return family;
}

static void recount(struct contents *contents, struct pool_disk *disk)
{
	uint32_t id = disk->id;

	map_begin_recount(&disk->map);
	while (map_recount_step(&contents->forest, &disk->map)) {
		fiber_pace();
		disk = contents_find(contents, id);
		if (!disk)
			return;
	}
	contents_account(contents, disk);
}

void contents_recount(struct contents *contents, const struct family *family)
{
	struct pool_disk *disk;

	for (uint32_t id = 0; (disk = contents_next(contents, id)); fiber_pace()) {
		id = disk->id;
		if (disk->entry.kind == DISK_VOLUME && (!family || disk->family == family))
			recount(contents, disk);
	}
}

void contents_settle(struct contents *contents)
{
	while (contents->deleted.count)
		family_put(contents_release_deleted(contents));
	while (forest_settle_step(&contents->forest))
		fiber_pace();
}

void contents_destroy(struct contents *contents)
{
	while (contents->disks.count) {
		remove_disk(contents, contents->disks.items[contents->disks.count - 1]);
		contents_settle(contents);
	}
	contents_settle(contents);
	free((void *)contents->disks.items);
	free(contents->deleted.items);
	forest_destroy(&contents->forest);
}

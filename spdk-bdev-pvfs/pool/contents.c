/* SPDX-License-Identifier: BSD-3-Clause */
#include "contents.h"

#include "spdk/util.h"
#include "support/fiber.h"

#define MIB (UINT64_C(1) << 20)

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

static size_t record_bytes(const struct disk_entry *entry)
{
	return offsetof(struct disk_record, names) + strlen(entry->name) + strlen(entry->vm) +
	       strlen(entry->origin) + 3;
}

void disk_record_make(struct disk_record *record, uint32_t id, const struct disk_entry *entry)
{
	*record = (struct disk_record){
		.record = { RECORD_DISK, (uint16_t)record_bytes(entry) },
		.disk = id,
		.block_size = entry->block_size,
		.uuid = entry->uuid,
		.size = entry->size,
		.created = entry->created,
		.kind = (uint8_t)entry->kind,
		.thin = entry->thin,
		.read_only = entry->read_only,
		.draft = entry->draft,
	};
	stpcpy(stpcpy(stpcpy(record->names, entry->name) + 1, entry->vm) + 1, entry->origin);
}

static bool take_name(const char **names, const char *end, char *name, size_t size)
{
	size_t length = strnlen(*names, (size_t)(end - *names));

	if (*names + length == end || length >= size)
		return false;
	memcpy(name, *names, length);
	*names += length + 1;
	return true;
}

static bool read_entry(const struct disk_record *record, struct disk_entry *entry)
{
	const char *names = record->names, *end = (const char *)record + record->record.size;

	if (end <= names)
		return false;
	*entry = (struct disk_entry){
		.uuid = record->uuid,
		.size = record->size,
		.created = record->created,
		.block_size = record->block_size,
		.kind = record->kind,
		.thin = record->thin,
		.read_only = record->read_only,
		.draft = record->draft,
	};
	return take_name(&names, end, entry->name, sizeof(entry->name)) &&
	       take_name(&names, end, entry->vm, sizeof(entry->vm)) &&
	       take_name(&names, end, entry->origin, sizeof(entry->origin));
}

static bool entry_is_valid(const struct disk_entry *entry)
{
	return (entry->kind == DISK_VOLUME || entry->kind == DISK_SNAPSHOT) && entry->size > 0 &&
	       entry->size % MIB == 0 && entry->size / CLUSTER_BYTES <= MAX_CLUSTERS &&
	       (entry->block_size == SECTOR_BYTES || entry->block_size == BLOCK_BYTES);
}

void contents_account(struct contents *contents, struct pool_disk *disk)
{
	uint64_t clusters = disk->entry.size / CLUSTER_BYTES;

	if (disk->entry.kind != DISK_VOLUME || disk->entry.thin)
		return;
	contents->reserved -= disk->reserved;
	contents->promised_bytes -= disk->promised_bytes;
	disk->reserved = clusters - spdk_min(disk->map.owned + disk->new_places, clusters);
	/* It may copy each leaf that it shares, and give each cluster two extents of its own. */
	disk->promised_bytes = (disk->map.extents + 2 * clusters) * sizeof(struct extent);
	contents->reserved += disk->reserved;
	contents->promised_bytes += disk->promised_bytes;
}

static void set_entry(struct contents *contents, struct pool_disk *disk,
		      const struct disk_entry *entry)
{
	contents->record_bytes += record_bytes(entry) - disk->record_bytes;
	disk->record_bytes = record_bytes(entry);
	disk->entry = *entry;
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
	set_entry(contents, disk, entry);
	disk->family = family ?: new_family(contents, id);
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

	if (!read_entry(record, &entry) || !entry_is_valid(&entry))
		return false;
	if (disk && (entry.kind != disk->entry.kind || loader))
		return false;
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

static bool apply_change(struct contents *contents, const struct change_record *record)
{
	struct pool_disk *disk = contents_find(contents, record->disk);
	uint64_t offset = record->offset, length = record->length, place = record->place;

	if (!disk || disk->entry.kind != DISK_VOLUME || !length ||
	    length > LEAF_BYTES - offset % LEAF_BYTES || offset >= disk->entry.size ||
	    (offset | length) % (place ? BLOCK_BYTES : SECTOR_BYTES) || place > MAX_CLUSTERS ||
	    place + (offset % CLUSTER_BYTES + length - 1) / CLUSTER_BYTES * (place != 0) >=
		    contents->forest.space.places)
		return false;
	if (place)
		map_assign(&contents->forest, &disk->map, offset, length, place);
	else
		map_clear(&contents->forest, &disk->map, offset, length);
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

	if (!family || !move.from || !move.to || move.to >= contents->forest.space.places)
		return false;
	TAILQ_FOREACH(disk, &family->disks, link) {
		map_apply_move(&contents->forest, &disk->map, record->cluster / CLUSTERS_PER_LEAF,
			       &move);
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
		if (tree_release_step(&contents->forest, &oldest->tree, &leaf) &&
		    oldest->may_leave_gaps)
			family_mark(oldest->family, leaf);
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

/* SPDX-License-Identifier: BSD-3-Clause */
#include "tracking.h"

#include "log.h"

static bool is_open(const struct pool_disk *disk, const struct node *leaf)
{
	return leaf && leaf->generation >= disk->map.borders.latest;
}

/* A leaf's stamp is the low half of the journal's position after the record that opened it. */
void tracking_record_change(struct pool_disk *disk, uint64_t offset, uint64_t length,
			    uint64_t place)
{
	const struct tree *tree = &disk->map.tree;
	bool opens =
		disk->map.borders.latest && !is_open(disk, tree_find(tree, offset / LEAF_BYTES));
	union any_record record;

	record.change = (struct change_record){
		{ RECORD_CHANGE, sizeof(record.change) }, disk->id, offset, length, place
	};
	log_record(disk->pool, disk, &record);

	struct node *leaf = opens ? tree_find(tree, offset / LEAF_BYTES) : NULL;

	if (leaf)
		leaf->stamp = (uint32_t)disk->changed_until;
}

/* A very old stamp may look new, which costs one commit. */
static bool is_durably_open(const struct pool_disk *disk, uint64_t index)
{
	const struct node *leaf = tree_find(&disk->map.tree, index);
	uint64_t durable = disk->pool->durable_until, head = disk->pool->journal.file->head;

	return is_open(disk, leaf) && (uint32_t)(leaf->stamp - durable - 1) >= head - durable;
}

int tracking_before_overwrite(struct pool_disk *disk, uint64_t offset, uint64_t length,
			      uint64_t place)
{
	uint64_t index = offset / LEAF_BYTES;

	if (!is_open(disk, tree_find(&disk->map.tree, index)))
		tracking_record_change(disk, index * LEAF_BYTES, 0, 0);
	if (!is_durably_open(disk, index)) {
		worker_wake(&disk->pool->flusher);
		return disk->pool->failure ? -EIO : -EAGAIN;
	}

	/* Blocks that lie elsewhere are safe, and partial ones always count as changed. */
	for (uint64_t end = offset + length, first = offset; offset <= end; offset += BLOCK_BYTES) {
		struct mapping now = offset < end ? map_look_up(&disk->map, offset, BLOCK_BYTES) :
						    (struct mapping){ 0 };

		if (now.offset / CLUSTER_BYTES == place && now.length == BLOCK_BYTES)
			continue;
		if (first < offset)
			tracking_record_change(disk, first, offset - first, place);
		first = offset + BLOCK_BYTES;
	}
	return 0;
}

void tracking_add_mark(struct disk_entry *entry, struct mark mark)
{
	struct mark kept[MAX_MARKS] = { mark };
	uint64_t before_since = 0;
	uint8_t count = 1;

	for (unsigned int i = 0; i < entry->mark_count; i++) {
		if (entry->marks[i].id == mark.since) {
			kept[count++] = entry->marks[i];
			before_since = entry->marks[i].since;
		}
	}
	for (unsigned int i = 0; i < entry->mark_count && count < MAX_MARKS; i++) {
		const struct mark *old = &entry->marks[i];

		/* One that followed `since` was of a backup that failed. */
		if (!mark.since ||
		    (old->id != mark.since && old->id != before_since && old->since != mark.since))
			kept[count++] = *old;
	}
	memcpy(entry->marks, kept, sizeof(kept));
	entry->mark_count = count;
}

static bool has_lost_nothing(const struct pool *pool, const struct mark *mark)
{
	return mark->losses == (uint32_t)pool->metadata.header.body.losses;
}

bool tracking_is_exact(const struct pool *pool, const struct map *map, const struct mark *mark)
{
	return has_lost_nothing(pool, mark) && (mark->generation + 1 == map->borders.latest ||
						mark->generation + 1 == map->borders.earlier);
}

void tracking_changes(const struct pool *pool, const struct map *map, const struct mark *mark,
		      uint64_t leaf, struct block_set *set)
{
	const struct node *node = tree_find(&map->tree, leaf);

	if (node && node->generation > mark->generation)
		map_blocks_from(map, leaf, has_lost_nothing(pool, mark) ? mark->generation + 1 : 0,
				set);
	else
		*set = (struct block_set){ 0 };
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "map.h"

/* Keeps a guest from filling our memory by discarding a sector of each block. */
#define MAX_EXTENTS_FOR_PARTS (4 * CLUSTERS_PER_LEAF)

static uint64_t least(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static unsigned int cluster_in_leaf(uint64_t offset)
{
	return offset % LEAF_BYTES / CLUSTER_BYTES;
}

static unsigned int block_in_cluster(uint64_t offset)
{
	return offset % CLUSTER_BYTES / BLOCK_BYTES;
}

static const struct extent_list *extents_at(const struct map *map, uint64_t offset)
{
	const struct node *leaf = tree_find(&map->tree, offset / LEAF_BYTES);

	return leaf ? leaf->extents : NULL;
}

/* From `offset` to the end of the units whose bits, from its own on, are all set. */
static uint64_t span_of_bits(unsigned int bits, uint64_t offset, uint64_t unit, unsigned int units)
{
	unsigned int first = offset / unit % units;

	return __builtin_ctz(~((bits & ((1U << units) - 1)) >> first)) * unit - offset % unit;
}

static inline struct mapping within_extent(const struct extent *extent, uint64_t offset,
					   uint32_t generation)
{
	uint64_t from_first = offset % LEAF_BYTES - extent->first * CLUSTER_BYTES;
	struct mapping mapping = { .offset = (uint64_t)extent->place * CLUSTER_BYTES + from_first };

	if (extent->is_partial) {
		bool is_zeros = extent->zero_sectors >> offset % BLOCK_BYTES / SECTOR_BYTES & 1;

		mapping.offset = is_zeros ? 0 : mapping.offset;
		mapping.length =
			span_of_bits(is_zeros ? extent->zero_sectors : ~extent->zero_sectors,
				     offset, SECTOR_BYTES, SECTORS_PER_BLOCK);
		return mapping;
	}
	mapping.is_writable = extent->generation == generation;
	mapping.length =
		extent->blocks == ALL_BLOCKS ?
			(extent->last + 1U - extent->first) * CLUSTER_BYTES - from_first :
			span_of_bits(extent->blocks, offset, BLOCK_BYTES, BLOCKS_PER_CLUSTER);
	return mapping;
}

/* As far as one extent, or one gap between extents, goes. */
static inline struct mapping look_up_once(const struct map *map, uint64_t offset)
{
	const struct node *leaf = tree_find(&map->tree, offset / LEAF_BYTES);
	/* In this order: a watch ends only after compaction has changed the extents. */
	bool is_watched = leaf && leaf->is_watched;
	const struct extent_list *list = leaf ? leaf->extents : NULL;
	unsigned int cluster = cluster_in_leaf(offset), present = 0;
	uint32_t at = extents_find(list, cluster), count = list ? list->count : 0;

	for (; at < count && list->extents[at].first <= cluster; at++) {
		const struct extent *extent = &list->extents[at];

		if (extent->blocks >> block_in_cluster(offset) & 1) {
			struct mapping mapping = within_extent(extent, offset, map->generation);

			mapping.is_writable &= !is_watched;
			return mapping;
		}
		present |= extent->blocks;
	}
	if (present)
		return (struct mapping){ .length = span_of_bits(~present, offset, BLOCK_BYTES,
								BLOCKS_PER_CLUSTER) };

	uint64_t end = at < count ? list->extents[at].first * CLUSTER_BYTES : LEAF_BYTES;

	return (struct mapping){ .length = end - offset % LEAF_BYTES };
}

struct mapping map_look_up(const struct map *map, uint64_t offset, uint64_t length)
{
	struct mapping mapping;
	unsigned int copies;

	do {
		copies = map->tree.copies;
		mapping = look_up_once(map, offset);
		while (mapping.length < length) {
			struct mapping next = look_up_once(map, offset + mapping.length);

			if (next.offset != (mapping.offset ? mapping.offset + mapping.length : 0) ||
			    next.is_writable != mapping.is_writable)
				break;
			mapping.length += next.length;
		}
	} while (copies != map->tree.copies);
	mapping.length = least(mapping.length, length);
	return mapping;
}

static void share(struct map *to, const struct map *from)
{
	tree_share(&to->tree, &from->tree);
	to->clusters = from->clusters;
	to->extents = from->extents;
}

void map_snapshot(struct map *to, struct map *from)
{
	share(to, from);
	to->generation = from->generation++;
	from->owned = from->recount.owned = 0;
}

void map_clone(struct map *to, const struct map *snapshot)
{
	share(to, snapshot);
	to->generation = snapshot->generation + 1;
}

uint64_t map_own_place(const struct forest *forest, const struct map *map, uint64_t offset,
		       uint64_t length)
{
	unsigned int index = cluster_in_leaf(offset);
	unsigned int blocks = ((1U << length / BLOCK_BYTES) - 1) << block_in_cluster(offset);
	uint64_t place = 0;

	if (!tree_leaf_is_private(&map->tree, offset / LEAF_BYTES))
		return 0;
	for (struct extent_walk walk = extents_walk(extents_at(map, offset), index, index);
	     extents_next(&walk);) {
		bool is_unshared = space_references(&forest->space, walk.places.first) == 1;
		bool has_them = (walk.extent->blocks & blocks) == blocks;

		/* Compaction holds a place while it fills its other blocks. */
		if (has_them && (is_unshared || walk.extent->generation == map->generation))
			return walk.places.first;
		if (is_unshared && !place)
			place = walk.places.first;
	}
	return place;
}

struct tally {
	uint64_t clusters, owned;
};

/* For a leaf that is the map's own. */
static struct tally tally_of(const struct space *space, const struct extent_list *extents,
			     unsigned int first, unsigned int last)
{
	struct tally tally = { 0 };
	bool is_counted = false;

	for (struct extent_walk walk = extents_walk(extents, first, last); extents_next(&walk);) {
		uint32_t unshared = space_count_unshared(space, walk.places);

		if (!walk.repeats_cluster) {
			tally.clusters += walk.places.count;
			is_counted = false;
		}
		tally.owned += is_counted ? 0 : unshared;
		is_counted |= unshared > 0;
	}
	return tally;
}

static void adjust(uint64_t *estimate, uint64_t before, uint64_t after)
{
	*estimate = *estimate + after > before ? *estimate + after - before : 0;
}

static void set_extents(struct forest *forest, struct map *map, uint64_t offset, struct node *leaf,
			struct extent_list *extents, unsigned int last)
{
	const struct extent_list *old = leaf->extents;
	unsigned int first = cluster_in_leaf(offset);
	struct tally before = tally_of(&forest->space, old, first, last);

	adjust(&map->extents, old ? old->count : 0, extents ? extents->count : 0);
	node_set_extents(forest, leaf, extents, first, last);

	struct tally after = tally_of(&forest->space, extents, first, last);

	map->clusters += after.clusters - before.clusters;
	adjust(&map->owned, before.owned, after.owned);
	if (offset / LEAF_BYTES < map->recount.next_leaf)
		adjust(&map->recount.owned, before.owned, after.owned);
}

static void change_blocks(struct cluster *cluster, uint64_t offset, uint64_t length,
			  struct block value)
{
	for (uint64_t part; length; offset += part, length -= part) {
		struct block *block = &cluster->blocks[block_in_cluster(offset)];

		part = least(length, BLOCK_BYTES - offset % BLOCK_BYTES);
		block->zero_sectors |= ((1U << part / SECTOR_BYTES) - 1)
				       << offset % BLOCK_BYTES / SECTOR_BYTES;
		if (block->zero_sectors == UINT8_MAX)
			*block = value;
	}
}

/* A `place` of 0 clears. */
static void change(struct forest *forest, struct map *map, uint64_t offset, uint64_t length,
		   uint64_t place)
{
	uint64_t index = offset / LEAF_BYTES;
	struct node *leaf = tree_make_private(forest, &map->tree, index);

	leaf->generation = map->generation;
	for (uint64_t part; length; offset += part, length -= part) {
		unsigned int first = cluster_in_leaf(offset), last = first;
		struct extent_list *extents;

		if (offset % CLUSTER_BYTES == 0 && length >= CLUSTER_BYTES) {
			part = length - length % CLUSTER_BYTES;
			last = cluster_in_leaf(offset + part - 1);

			struct extent run = { .place = place,
					      .generation = map->generation,
					      .blocks = ALL_BLOCKS,
					      .first = (uint8_t)first,
					      .last = (uint8_t)last };

			extents = extents_with_run(leaf->extents, first, last, place ? &run : NULL);
		} else {
			struct cluster cluster;

			part = least(length, CLUSTER_BYTES - offset % CLUSTER_BYTES);
			extents_unpack(leaf->extents, first, &cluster);
			change_blocks(&cluster, offset, part,
				      (struct block){ place, map->generation, 0 });
			extents =
				extents_with_cluster(leaf->extents, first, &cluster, map->borders);
		}
		set_extents(forest, map, offset, leaf, extents, last);
		place += place ? last - first + 1 : 0;
	}
	tree_prune(forest, &map->tree, index);
}

void map_assign(struct forest *forest, struct map *map, uint64_t offset, uint64_t length,
		uint64_t place)
{
	change(forest, map, offset, length, place);
}

void map_touch_leaf(struct forest *forest, struct map *map, uint64_t leaf)
{
	change(forest, map, leaf * LEAF_BYTES, 0, 0);
}

void map_clear(struct forest *forest, struct map *map, uint64_t offset, uint64_t length)
{
	struct mapping mapping = map_look_up(map, offset, length);

	if (mapping.offset || mapping.length < length)
		change(forest, map, offset, length, 0);
}

bool map_may_clear_part(const struct map *map, uint64_t offset)
{
	const struct extent_list *extents = extents_at(map, offset);
	struct cluster cluster;

	extents_unpack(extents, cluster_in_leaf(offset), &cluster);

	const struct block *block = &cluster.blocks[block_in_cluster(offset)];

	return !block->place || block->zero_sectors ||
	       (block->generation != map->generation && extents->count < MAX_EXTENTS_FOR_PARTS);
}

void map_begin_recount(struct map *map)
{
	map->recount.next_leaf = map->recount.owned = 0;
}

bool map_recount_step(const struct forest *forest, struct map *map)
{
	const struct node *leaf = tree_next_private(&map->tree, &map->recount.next_leaf);

	if (!leaf) {
		map->owned = map->recount.owned;
		return false;
	}
	map->recount.owned +=
		tally_of(&forest->space, leaf->extents, 0, CLUSTERS_PER_LEAF - 1).owned;
	map->recount.next_leaf++;
	return true;
}

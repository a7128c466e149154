/* SPDX-License-Identifier: BSD-3-Clause */
#include "changes.h"

/* The first block from `at` on whose bit, after `flip`, is set; or the leaf's end. */
static unsigned int find_bit(const struct block_set *set, unsigned int at, uint16_t flip)
{
	for (; at < BLOCKS_PER_LEAF; at = (at | (BLOCKS_PER_CLUSTER - 1)) + 1) {
		unsigned int bits =
			(set->clusters[at / BLOCKS_PER_CLUSTER] ^ flip) >> at % BLOCKS_PER_CLUSTER;

		if (bits)
			return at + __builtin_ctz(bits);
	}
	return BLOCKS_PER_LEAF;
}

bool block_set_next(const struct block_set *set, struct block_run *run)
{
	run->first = find_bit(set, run->end, 0);
	run->end = find_bit(set, run->first, ALL_BLOCKS);
	return run->first < run->end;
}

unsigned int block_set_add(struct block_set *set, struct block_run run)
{
	unsigned int added = 0;

	for (unsigned int block = run.first; block < run.end; block++) {
		uint16_t *bits = &set->clusters[block / BLOCKS_PER_CLUSTER];
		uint16_t bit = (uint16_t)(1U << block % BLOCKS_PER_CLUSTER);

		added += !(*bits & bit);
		*bits |= bit;
	}
	return added;
}

static const struct extent_list *extents_of(const struct map *map, uint64_t leaf)
{
	const struct node *node = map ? tree_find(&map->tree, leaf) : NULL;

	return node ? node->extents : NULL;
}

void map_blocks_from(const struct map *map, uint64_t leaf, uint32_t from, struct block_set *set)
{
	struct extent_walk walk = extents_walk(extents_of(map, leaf), 0, CLUSTERS_PER_LEAF - 1);

	*set = (struct block_set){ 0 };
	while (extents_next(&walk)) {
		/* Discarding a sector leaves its block's generation as it is. */
		if (walk.extent->generation < from && !walk.extent->is_partial)
			continue;
		for (uint32_t i = 0; i < walk.places.count; i++)
			set->clusters[walk.cluster + i] |= walk.extent->blocks;
	}
}

bool map_difference(const struct map *map, const struct map *other, uint64_t leaf,
		    struct block_set *set)
{
	const struct extent_list *ours = extents_of(map, leaf), *theirs = extents_of(other, leaf);

	if (ours == theirs)
		return false;
	*set = (struct block_set){ 0 };
	for (unsigned int index = 0; index < CLUSTERS_PER_LEAF; index++) {
		struct cluster a, b;

		extents_unpack(ours, index, &a);
		extents_unpack(theirs, index, &b);
		for (unsigned int i = 0; i < BLOCKS_PER_CLUSTER; i++) {
			if (a.blocks[i].place != b.blocks[i].place ||
			    a.blocks[i].zero_sectors != b.blocks[i].zero_sectors)
				set->clusters[index] |= 1U << i;
		}
	}
	return true;
}

bool map_next_leaf(const struct map *map, const struct map *other, uint64_t *leaf)
{
	uint64_t ours = *leaf, theirs = *leaf;

	if (!tree_next(&map->tree, &ours))
		ours = UINT64_MAX;
	if (!other || !tree_next(&other->tree, &theirs))
		theirs = UINT64_MAX;
	*leaf = ours < theirs ? ours : theirs;
	return *leaf != UINT64_MAX;
}

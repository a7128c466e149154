/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Which blocks of a leaf have data, have changed, or differ between two maps. For the thread that
 * changes the maps.
 *
 * An extent has the latest generation of its blocks, so a block may be called changed though it is
 * not. That never happens for a generation that is one of the map's `borders`.
 */
#pragma once

#include "map.h"

#define BLOCKS_PER_LEAF (CLUSTERS_PER_LEAF * BLOCKS_PER_CLUSTER)

/* A bit for each block of a leaf. */
struct block_set {
	uint16_t clusters[CLUSTERS_PER_LEAF];
};

/* Blocks from `first` up to `end`. */
struct block_run {
	unsigned int first, end;
};

/* Moves a run, which starts as zeros, to the next one in the set. */
bool block_set_next(const struct block_set *set, struct block_run *run);
/* Returns how many of them it lacked. */
unsigned int block_set_add(struct block_set *set, struct block_run run);

/* The blocks with data that was written in generation `from` or later. So 0 gives all with data. */
void map_blocks_from(const struct map *map, uint64_t leaf, uint32_t from, struct block_set *set);

/*
 * The blocks that may read differently in two maps of one family. `other` may be NULL, for zeros.
 * False, and the set is left alone, if they share the leaf.
 */
bool map_difference(const struct map *map, const struct map *other, uint64_t leaf,
		    struct block_set *set);

/* Moves `*leaf` to the first from there on that either has. `other` may be NULL. */
bool map_next_leaf(const struct map *map, const struct map *other, uint64_t *leaf);

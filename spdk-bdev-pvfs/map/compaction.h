/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Finding and merging places that are part empty.
 *
 * While a snapshot lasts, a cluster that was partly rewritten needs two places. When it has gone,
 * the two hold different blocks, and one would do. A place only ever serves one cluster, in maps
 * that descend from one another. So a *survey* of one leaf in each of those maps sees all that
 * refer to its places, and shows which blocks of each are free.
 *
 * A surveyed leaf is watched: map_look_up() calls none of it writable, so that the caller learns
 * of each write before it happens.
 */
#pragma once

#include "map.h"

/* Copying `blocks` from one place to another frees the first. */
struct move {
	uint64_t from, to;
	uint16_t blocks;
	uint8_t cluster; /* within the leaf */
};

/* Starts as zeros and its `leaf`. */
struct survey {
	uint64_t leaf;
	struct place_use *uses; /* a hash table */
	size_t use_count, capacity;
	ARRAY_OF(struct move) pairs; /* of places that serve one cluster of one map */
};

void survey_add(struct survey *survey, const struct forest *forest, struct map *map,
		bool is_volume);
void survey_destroy(struct survey *survey);

/*
 * Considers one pair, by its index. If it can be merged, and `moves` has none for its cluster yet,
 * it goes there. `moves` has an element for each cluster, and starts as zeros.
 */
void survey_plan(const struct survey *survey, size_t pair, struct move moves[CLUSTERS_PER_LEAF]);

/*
 * With all maps of the family surveyed, and nothing dropped or held: a place that also has a
 * reference from elsewhere, or that a volume overwrites in place though it is shared; or 0.
 */
uint64_t survey_find_fault(const struct survey *survey, const struct forest *forest);

void map_stop_watching(struct map *map, uint64_t leaf);

/*
 * Changes the leaf even if it is shared. It must be done for every map of the family. A map that
 * tracks no changes itself goes by `borders`, for the sake of another that does.
 */
void map_apply_move(struct forest *forest, struct map *map, uint64_t leaf, const struct move *move,
		    struct borders borders);

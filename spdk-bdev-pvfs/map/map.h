/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Where each block of one volume or snapshot lies in its pool.
 *
 * Like the scheduler, this has no clock, thread, lock or I/O. One thread changes all the maps of a
 * forest, and any thread may call map_look_up(). Offsets and lengths are in bytes.
 *
 * A map's *generation* grows with each snapshot of it. So the blocks that were written in the
 * present generation are the map's own, and are overwritten in place without any change to it.
 */
#pragma once

#include "tree.h"

/* Zeros make an empty one. */
struct map {
	struct tree tree;
	_Atomic uint32_t generation;
	struct borders borders; /* zeros unless its changes are tracked: see changes.h */
	uint64_t clusters;	/* that have data */
	uint64_t extents;	/* not counting what compaction has changed */
	/* Clusters that have a place of their own: at least so many, and exactly after a recount.
	 */
	uint64_t owned;
	struct {
		uint64_t next_leaf, owned;
	} recount;
	uint64_t cursor; /* for space_allocate() */
};

/* The start of a range, as far as it is all zeros, or all in one piece in the pool. */
struct mapping {
	uint64_t offset; /* in the pool, or 0 for zeros */
	uint64_t length;
	bool is_writable; /* in place */
};

struct mapping map_look_up(const struct map *map, uint64_t offset, uint64_t length);

/* `to` is empty. Afterwards neither can write in place to what they now share. */
void map_snapshot(struct map *to, struct map *from);
void map_clone(struct map *to, const struct map *snapshot);

/*
 * Where to write whole blocks of one cluster: a place that no other map has, or 0 if the caller
 * must allocate one. Once they are written, map_assign() records it.
 */
uint64_t map_own_place(const struct forest *forest, const struct map *map, uint64_t offset,
		       uint64_t length);

/* For whole blocks within one leaf. `place` is the first cluster's, and the others follow it. */
void map_assign(struct forest *forest, struct map *map, uint64_t offset, uint64_t length,
		uint64_t place);

/* Gives a leaf that the map has the present generation, and changes none of its blocks. */
void map_touch_leaf(struct forest *forest, struct map *map, uint64_t leaf);

/* Makes whole sectors within one leaf read as zeros. */
void map_clear(struct forest *forest, struct map *map, uint64_t offset, uint64_t length);

/*
 * Whether part of a block may be cleared. If not, write zeros there: a write to the block's other
 * sectors may be under way, or its leaf has grown long enough.
 */
bool map_may_clear_part(const struct map *map, uint64_t offset);

/* Another map's end can leave places to this one. Call the second until it returns false. */
void map_begin_recount(struct map *map);
bool map_recount_step(const struct forest *forest, struct map *map);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a leaf holds: where the blocks of its 256 clusters are. A list never changes once it is
 * made, so other threads can read it without a lock.
 *
 * A cluster's blocks may lie in several places, since a write after a snapshot moves only its own
 * blocks. Such a cluster has an extent for each place. Clusters that have one place each, one
 * after another in the pool, share a single extent.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "geometry.h"

/* These are also its bytes on the drive. */
struct extent {
	uint64_t place : 35;	  /* of the first cluster */
	uint64_t generation : 28; /* none of its blocks was written in a later one */
	uint64_t is_partial : 1;  /* it is one block, of which some sectors were discarded */
	uint16_t blocks;	  /* a bit for each block of a cluster that lies here */
	uint8_t first;		  /* cluster, within the leaf */
	union {
		uint8_t last;
		uint8_t zero_sectors; /* if it is partial */
	};
} __attribute__((packed, aligned(4)));

#define MAX_EXTENTS ((size_t)CLUSTERS_PER_LEAF * BLOCKS_PER_CLUSTER)

/* Sorted by `first`. Below, NULL is a list without extents. */
struct extent_list {
	uint32_t count;
	struct extent extents[];
};

/* Blocks from before one of these generations never share an extent with later ones. */
struct borders {
	uint32_t latest, earlier;
};

/* One cluster, unpacked for changing. A block's place is 0 if it is zeros. */
struct cluster {
	struct block {
		uint64_t place;
		uint32_t generation;
		uint8_t zero_sectors;
	} blocks[BLOCKS_PER_CLUSTER];
};

static inline unsigned int extent_last(const struct extent *extent)
{
	return extent->is_partial ? extent->first : extent->last;
}

static inline size_t extents_bytes(uint32_t count)
{
	return sizeof(struct extent_list) + count * sizeof(struct extent);
}

/* The index of the first extent that does not end before the cluster. */
static inline uint32_t extents_find(const struct extent_list *list, unsigned int cluster)
{
	uint32_t low = 0, high = list ? list->count : 0;

	while (low < high) {
		uint32_t middle = (low + high) / 2;

		if (extent_last(&list->extents[middle]) < cluster)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Walks the extents of clusters `first` to `last`. */
struct extent_walk {
	const struct extent_list *list;
	unsigned int first, last;
	uint32_t next;
	/* The present extent, and its clusters and places within the range. */
	const struct extent *extent;
	unsigned int cluster;
	struct place_run places;
	bool repeats_cluster, repeats_place; /* an earlier extent had the same */
};

struct extent_walk extents_walk(const struct extent_list *list, unsigned int first,
				unsigned int last);
bool extents_next(struct extent_walk *walk);

void extents_unpack(const struct extent_list *list, unsigned int index, struct cluster *cluster);

/* These make a new list, or NULL if it would be empty. A `run` of NULL clears the clusters. */
struct extent_list *extents_with_cluster(const struct extent_list *list, unsigned int index,
					 const struct cluster *cluster, struct borders borders);
struct extent_list *extents_with_run(const struct extent_list *list, unsigned int first,
				     unsigned int last, const struct extent *run);

/* Whether some cluster lies in several places. */
bool extents_are_layered(const struct extent_list *list);
/* For a list from the drive of a pool that has so many places. */
bool extents_are_valid(const struct extent_list *list, uint64_t places);

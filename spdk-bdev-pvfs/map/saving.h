/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Maps as bytes, for a checkpoint. Each node is saved once, after its children, and is known by its
 * number in that order. So what maps share in memory they also share on the drive.
 *
 * Between calls the maps may be assigned to and cleared. What is saved then has some of those
 * changes, and becomes whole when all of them are made again, in order, after loading.
 */
#pragma once

#include "map.h"

#define MAX_SAVED_NODE_BYTES (SAVED_NODE_BYTES + MAX_EXTENTS * sizeof(struct extent))

struct map_saver {
	uint32_t checkpoint; /* not 0, and another each time */
	uint32_t saved;	     /* nodes */
};

/*
 * Writes a node that is not saved yet, and returns its size. When there is none it returns 0, and
 * `*root` is the number of the map's root, or 0 for an empty map.
 */
size_t map_save_node(struct map_saver *saver, const struct map *map, void *bytes, uint32_t *root);

/* Starts as zeros and its forest. */
struct map_loader {
	struct forest *forest;
	ARRAY_OF(struct loaded_node) nodes;
};

/* The latest leaf that was loaded. */
struct loaded_leaf {
	uint64_t index;
	bool is_layered;
};

/* -EUCLEAN if the bytes are not a node; otherwise 1 for a leaf, and 0 for a branch. */
int map_load_node(struct map_loader *loader, const void *bytes, size_t size,
		  struct loaded_leaf *leaf);
/* For an empty map. It needs a recount when the loader has ended. */
bool map_load_root(struct map_loader *loader, struct map *map, uint32_t root);
/* Call it until it returns false. */
bool map_loader_end_step(struct map_loader *loader);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The map's units. A *cluster* is 64 KiB of a volume, and a *place* is 64 KiB of the pool. A block
 * lies at the same offset in its place as in its cluster. Place 0 never holds data, so it stands
 * for zeros.
 */
#pragma once

#include <stdint.h>

#define SECTOR_BYTES UINT64_C(512)
#define BLOCK_BYTES UINT64_C(4096)
#define CLUSTER_BYTES UINT64_C(65536)

#define SECTORS_PER_BLOCK 8
#define BLOCKS_PER_CLUSTER 16
#define ALL_BLOCKS 0xffff

/* A leaf of the map covers 16 MiB. */
#define CLUSTERS_PER_LEAF 256
#define LEAF_BYTES (CLUSTERS_PER_LEAF * CLUSTER_BYTES)

/* Of a pool, and of a volume: 1 PiB. */
#define MAX_CLUSTERS (UINT64_C(1) << 34)
#define MAX_GENERATION ((UINT32_C(1) << 28) - 1)

/* Consecutive places. */
struct place_run {
	uint64_t first;
	uint32_t count;
};

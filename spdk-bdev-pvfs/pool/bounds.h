/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include <stdint.h>

#define POOL_MIN_CLUSTER_BYTES (UINT32_C(64) << 10)
#define POOL_DEFAULT_CLUSTER_BYTES (UINT32_C(4) << 20)
#define POOL_MAX_CLUSTER_BYTES (UINT32_C(64) << 20)

/* Of a pool, and of a volume: 64 TiB at the default size. */
#define POOL_MAX_CLUSTERS (UINT32_C(1) << 24)
#define POOL_MAX_IMAGE_PAGES (UINT32_C(1) << 19)

/* Volumes and snapshots in one pool: one for every four clusters, within these. */
#define POOL_MIN_DISKS 64
#define POOL_MAX_DISKS 2048

/* Their sizes may add up to this many times the pool's, at least. */
#define POOL_OVERCOMMIT 8

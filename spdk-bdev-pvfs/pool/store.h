/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * SPDK's lvol store, as the keeper of which cluster belongs to which volume or snapshot.
 *
 * Its device is the image in memory, not the drive. On a drive it orders none of its writes, uses
 * a new cluster before that is recorded, and races with itself. Here each call's changes reach the
 * drive together, in the caller's next commit, and the store moves no data: the caller zeroes or
 * copies a new cluster, and guests' requests go by the map that the caller keeps.
 *
 * For fibers, one at a time. Errors are negative errnos.
 */
#pragma once

#include "image.h"
#include "spdk/lvol.h"
#include "support/fiber.h"

struct store {
	struct spdk_bs_dev device;
	struct image *image;
	struct spdk_lvol_store *lvs;
	struct spdk_io_channel *channel;
	uint64_t metadata_blocks; /* what lies above is data */
	uint64_t last_data_block; /* the last that the store tried to read or write */
	struct waiter released;
};

/* The metadata pages that a store of so many clusters needs, to have `usable` for its lvols. */
uint32_t store_image_pages(uint32_t clusters, uint32_t usable);

/* The most that an lvol of so many clusters uses. */
uint32_t store_lvol_pages(uint64_t clusters);

int store_format(struct store *store, struct image *image, uint32_t usable_pages);
int store_load(struct store *store, struct image *image);

/* Changes the image, which must not be committed afterwards. */
void store_unload(struct store *store);

uint64_t store_free_clusters(const struct store *store);
uint64_t store_data_clusters(const struct store *store);

/* Every lvol is thin, is named by a UUID, and may be larger than was asked. */
struct spdk_lvol *store_find(const struct store *store, const struct spdk_uuid *uuid);
int store_create(struct store *store, const struct spdk_uuid *uuid, uint64_t size,
		 struct spdk_lvol **made);
int store_snapshot(struct spdk_lvol *origin, const struct spdk_uuid *uuid, struct spdk_lvol **made);
int store_clone(struct spdk_lvol *snapshot, const struct spdk_uuid *uuid, struct spdk_lvol **made);
int store_resize(const struct store *store, struct spdk_lvol *lvol, uint64_t size);
int store_delete(struct spdk_lvol *lvol);

struct spdk_lvol *store_parent(const struct spdk_lvol *lvol);
uint64_t store_clusters(const struct spdk_lvol *lvol);
uint64_t store_owned_clusters(const struct spdk_lvol *lvol);

/* The lvol's first own cluster from `index` on, or UINT64_MAX. */
uint64_t store_next_owned(const struct store *store, const struct spdk_lvol *lvol, uint64_t index);

/* Where in the pool an own cluster lies. */
uint32_t store_locate(struct store *store, const struct spdk_lvol *lvol, uint64_t index);

int store_allocate(struct store *store, const struct spdk_lvol *lvol, uint64_t index);

/* Only for an lvol without a parent. */
int store_release(struct store *store, const struct spdk_lvol *lvol, uint64_t index);

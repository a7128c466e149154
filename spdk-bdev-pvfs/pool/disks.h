/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Making, changing and deleting a pool's volumes and snapshots. Each change is durable when its
 * call returns, and a refusal changes nothing. For fibers, one at a time.
 */
#pragma once

#include "state.h"

/* `entry` gives all of the new disk but its kind, its age and what it takes from `from`. */
struct pool_disk *disk_create(struct pool *pool, const struct disk_entry *entry,
			      struct pvfs_error *error);
struct pool_disk *disk_snapshot(struct pool *pool, struct pool_disk *from,
				const struct disk_entry *entry, struct pvfs_error *error);
struct pool_disk *disk_clone(struct pool *pool, struct pool_disk *from,
			     const struct disk_entry *entry, struct pvfs_error *error);

int disk_grow(struct pool *pool, struct pool_disk *disk, uint64_t size, struct pvfs_error *error);
/* Makes a draft a volume of that name, and all that was written to it durable. */
int disk_publish(struct pool *pool, struct pool_disk *disk, const char *name,
		 struct pvfs_error *error);
/* It must have no channels. Its space is free when this returns. */
int disk_delete(struct pool *pool, struct pool_disk *disk, struct pvfs_error *error);
/* For a pool that is starting. */
void disks_delete_drafts(struct pool *pool);

/* The rest is also for outside fibers. No disk may be made or deleted during this loop. */
#define POOL_FOR_EACH_DISK(disk, pool)                                                             \
	for (size_t at = 0; at < (pool)->metadata.contents.disks.count &&                          \
			    ((disk) = (pool)->metadata.contents.disks.items[at]);                  \
	     at++, fiber_pace())

/* A thick volume's size, what a thin one has to itself, or all that a snapshot holds. */
uint64_t disk_allocated_bytes(const struct pool_disk *disk);

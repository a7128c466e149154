/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Making, changing and deleting a pool's disks. Each change is durable when its call returns, and a
 * refusal changes nothing. For fibers, one at a time for each disk.
 */
#pragma once

#include "state.h"

/* `entry` gives all of the new disk but its kind and what it takes from `from`. */
struct pool_disk *disk_create(struct pool *pool, const struct disk_entry *entry,
			      struct pvfs_error *error);
struct pool_disk *disk_clone(struct pool *pool, struct pool_disk *from,
			     const struct disk_entry *entry, struct pvfs_error *error);

/* Gives it another entry, of no smaller size. All that was written to it is then durable too. */
int disk_edit(struct pool *pool, struct pool_disk *disk, const struct disk_entry *entry,
	      struct pvfs_error *error);
int disk_set_state(struct pool *pool, struct pool_disk *disk, enum disk_state state,
		   struct pvfs_error *error);

/* It must have no channels. Its space is free when this returns. */
int disk_delete(struct pool *pool, struct pool_disk *disk, struct pvfs_error *error);
/* Makes snapshots whole whose moved volume is. False if a commit has failed. */
bool disks_admit_arrivals(struct pool *pool);
/* For a pool that is starting: does what `enum disk_state` says of drafts and arrivals. */
void disks_tidy(struct pool *pool);

/* The rest is also for outside fibers. After a wait in this loop, a draft may be gone. */
#define POOL_FOR_EACH_DISK(disk, pool)                                                             \
	for (uint32_t at = 0;                                                                      \
	     ((disk) = contents_next(&(pool)->metadata.contents, at)) && (at = (disk)->id);        \
	     fiber_pace())

/* A thick volume's size, what a thin one has to itself, or all that a snapshot holds. */
uint64_t disk_allocated_bytes(const struct pool_disk *disk);

/* SPDX-License-Identifier: BSD-3-Clause */
/* The steps that changes to a pool's disks have in common. For a fiber. */
#pragma once

#include "state.h"

/* Takes the pool's lock, also when it fails. The rest need that. */
int edit_begin(struct pool *pool, struct pvfs_error *error);
int edit_commit(struct pool *pool, struct pvfs_error *error);

/* Whether so many more places can be promised to thick volumes. */
int edit_check_room(const struct pool *pool, uint64_t promised, struct pvfs_error *error);
/* Whether `count` more disks can be made, from that one or with NULL from none. */
int edit_check_more(struct pool *pool, size_t count, const struct pool_disk *from,
		    struct pvfs_error *error);
/* Whether the metadata can keep so many more for good. */
int edit_check_metadata(const struct pool *pool, size_t count, struct pvfs_error *error);

/* A change is there at once, and in doubt until it is committed. */
void edit_record_entry(struct pool *pool, struct pool_disk *disk, const struct disk_entry *entry);
/* A draft for which a failed pool's journal has no room stays until the pool is next opened. */
void edit_record_deletion(struct pool *pool, const struct pool_disk *disk);
/* What `entry` leaves as zeros of its age, size and sector size is the present, and `from`'s. */
struct pool_disk *edit_record_new(struct pool *pool, struct disk_entry entry, enum disk_kind kind,
				  const struct pool_disk *from);

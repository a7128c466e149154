/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Taking snapshots, and going back to one. For fibers, one at a time.
 *
 * A snapshot that is a draft is a *loan*: nothing is reserved for it, and its holder must return it
 * when the pool's `recalls` changes.
 */
#pragma once

#include "state.h"

struct snapshot_order {
	struct pool *pool;
	struct pool_disk *from;
	struct disk_entry entry; /* its name and UUID; and for a loan or a move, its state */
	struct mark mark;	 /* to add to the volume, with its `id` and `since`; or zeros */
	/* The results. */
	struct pool_disk *made;
	uint32_t from_id;
};

/* Of up to 128 volumes, in any pools, at one instant and all of one sort. All are made, or none. */
int snapshots_take(struct snapshot_order *orders, size_t count, struct pvfs_error *error);

/* Deletes a loan, whose volume may have gone since. */
void snapshot_return(struct snapshot_order *order);

/* The volume must have no channels and no loans. After a failure it may have gone back even so. */
int snapshot_roll_back(struct pool *pool, struct pool_disk *volume,
		       const struct pool_disk *snapshot, struct pvfs_error *error);

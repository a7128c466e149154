/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Deleting a volume and its snapshots after zeros have been written over all the places that only
 * they have. They go one by one, and each leaves what it shared to the next.
 */
#pragma once

#include "state.h"

/*
 * For a fiber. It must have no channels, and none of its snapshots may be read. A job does the
 * rest, and begins anew after a restart. After a failure some snapshots may be going even so.
 */
int wipe_begin(struct pool *pool, struct pool_disk *volume, uint64_t *job,
	       struct pvfs_error *error);

/* Its snapshots go with it, and so do those of a deleted volume that had its name and VM. */
bool wipe_takes(const struct pool_disk *volume, const struct pool_disk *disk);

/* The work of the pool's `wiper`, and for a pool that is closing, its end. */
void wipe_work(void *pool);
void wipe_stop(struct pool *pool);

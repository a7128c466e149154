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

/* The work of the pool's `wiper`. */
void wipe_work(void *pool);

/* SPDX-License-Identifier: BSD-3-Clause */
/* Deleting a disk after zeros have been written over all the places that it alone has. */
#pragma once

#include "state.h"

/* For a fiber. It must have no channels. A job does the rest, and begins anew after a restart. */
int wipe_begin(struct pool *pool, struct pool_disk *disk, uint64_t *job, struct pvfs_error *error);

/* The work of the pool's `wiper`. */
void wipe_work(void *pool);

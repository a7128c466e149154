/* SPDX-License-Identifier: BSD-3-Clause */
/* The job that verifies a pool's metadata, as it is on the drive. */
#pragma once

#include "state.h"

struct pool_report {
	uint64_t pages, disks;
	unsigned int repaired; /* pages of which one copy was bad */
};

/*
 * For a fiber, which needs no lock: closing the pool waits for it. It reads both copies of every
 * page, builds the maps anew, and checks that no place serves two purposes. Any damage is repaired,
 * if need be from memory.
 */
int pool_check(struct pool *pool, struct pool_report *report, struct pvfs_error *error);

/* Writes all the metadata anew, from memory. */
int pool_repair(struct pool *pool, struct pvfs_error *error);

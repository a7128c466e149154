/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Moving a volume, with its snapshots, to another pool while its guest runs. For a fiber that holds
 * the catalog's lock.
 *
 * Once the copy has caught up, the guest is paused, and three commits follow:
 *
 * 1. The source says that the volume is leaving. It is not served from there again, until the
 *    target has been seen to lack it.
 * 2. The target says that its copy is whole. That decides the move, and the guest goes on.
 * 3. The source deletes its own: see departures.h.
 */
#pragma once

#include "records.h"

/*
 * `*job` is the id of the job that does it. A move to the volume's own pool has none. It gives up
 * one that waits for its target, and with `force` also one that may have been decided.
 */
int catalog_move_volume(const char *name, const char *pool, bool force, uint64_t *job,
			struct pvfs_error *error);

/* Begins anew those that a restart has interrupted, if their pools are online. */
void moves_resume(void);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The application thread's side of requests that change a map: see request.h.
 *
 * A write that cannot go in place first *claims* its cluster. Writes that come meanwhile share the
 * claim, and so its place. Whatever could disturb it waits: a clearing, or the filling of a block.
 */
#pragma once

#include "state.h"

/* What the pool's `requests` mailbox calls. */
void claims_receive(struct pvfs_io *io);

/* Tells the pool's compaction of the claims that there are in its leaf. */
void claims_touch_compaction(struct pool *pool);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Making a mirror's halves alike, where they are allocated and may differ: a *rebuild* of a half
 * that is new or has missed writes, or a *resync* after a crash. For fibers.
 */
#pragma once

#include "state.h"

/*
 * Before the pool writes anything after a crash. Its log goes on from what the primary has, and the
 * other half must not be left with a gap.
 */
int resync_metadata(struct pool_stack *stack, struct pvfs_error *error);

/* Does the work of `resync_job`. */
int resync_run(struct pool_stack *stack, struct pvfs_error *error);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A *scrub* reads all that is allocated, from each drive. It repairs what only one can read. Where
 * the two differ it changes neither, unless it is told which to trust. For fibers.
 */
#pragma once

#include "state.h"

/* Does the work of `scrub_job`. It fails if it leaves blocks that are unreadable or differ. */
int scrub_run(struct pool_stack *stack, struct pvfs_error *error);

/* SPDX-License-Identifier: BSD-3-Clause */
/* Taking back what the maps have given up: places, and memory. For fibers. */
#pragma once

#include "state.h"

/* Commits, and frees the places of all that has been dropped or deleted so far. */
int reclaim_deleted(struct pool *pool);

/* The work of the reclaimer, and of the collector. */
void reclaim_work(void *pool);
void reclaim_memory(void *pool);

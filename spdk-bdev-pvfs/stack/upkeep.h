/* SPDX-License-Identifier: BSD-3-Clause */
/* The jobs that look after a pool's drives, one at a time: rebuilds, resyncs and scrubs. */
#pragma once

#include "state.h"

#define DEFAULT_SCRUB_INTERVAL_S (UINT64_C(30) * 24 * 3600)

int upkeep_start(struct pool_stack *stack);
/* These two are for fibers, and return when no job is under way. */
void upkeep_interrupt(struct pool_stack *stack);
void upkeep_stop(struct pool_stack *stack);

/* Begins a rebuild or a resync, if one is needed. Gives its job, or 0. */
uint64_t upkeep_resync(struct pool_stack *stack);

/* `trusted` is NULL, or the member whose blocks replace the other's where they differ. */
int upkeep_scrub(struct pool_stack *stack, const struct member *trusted, uint64_t *job,
		 struct pvfs_error *error);

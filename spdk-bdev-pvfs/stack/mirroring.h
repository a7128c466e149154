/* SPDX-License-Identifier: BSD-3-Clause */
/* Changing a pool's drives while its volumes are in use. For fibers, one at a time. */
#pragma once

#include "state.h"

/* Whether it could join a new pool on `first`, which must then not be larger than `*size`. */
int mirroring_preview(const char *first, const char *bdev, bool force, uint64_t *size,
		      struct pvfs_error *error);

/* Opens one that is fit to be attached. Unless `force`, it must hold nothing of worth. */
struct member *mirroring_vet(struct pool_stack *stack, const char *bdev, bool force,
			     struct pvfs_error *error);
/* To a pool with one drive. It takes the member, also if it fails. No rebuild has begun yet. */
int mirroring_attach(struct pool_stack *stack, struct member *member, struct pvfs_error *error);

/* Detaching: the mirror goes on without that drive; and then the pool without the mirror. */
int mirroring_release(struct pool_stack *stack, const char *bdev, struct pvfs_error *error);
int mirroring_end(struct pool_stack *stack, struct pvfs_error *error);

/* Whether a mirror's missing drive should be tried now. One that keeps failing is tried seldom. */
bool mirroring_retry_is_due(const struct pool_stack *stack);
/* Takes back the missing drive, and begins its rebuild. */
int mirroring_rejoin(struct pool_stack *stack, const char *bdev, struct pvfs_error *error);

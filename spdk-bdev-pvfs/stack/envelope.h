/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An encrypted pool's outer header, which has its wrapped key. It lies where a plain pool has its
 * header, and looks like one with a feature that earlier releases lack. For fibers.
 */
#pragma once

#include "state.h"

/* Each of these two sets up `crypt`, and writes nothing. */
int envelope_create(struct pool_stack *stack, const struct key_source *source, uint64_t size,
		    bool force, struct pvfs_error *error);
int envelope_open(struct pool_stack *stack, const struct key_source *source,
		  struct pvfs_error *error);

/* Both copies, as it is in memory. For a new pool it first erases the drive's ends. */
int envelope_write(struct pool_stack *stack, struct pvfs_error *error);

/*
 * Changing the secret. After the first, both the old and the new one open the pool. The second
 * leaves only one of them.
 */
int envelope_add_secret(struct pool_stack *stack, const struct key_source *source,
			struct pvfs_error *error);
int envelope_keep_secret(struct pool_stack *stack, bool keeps_new, struct pvfs_error *error);

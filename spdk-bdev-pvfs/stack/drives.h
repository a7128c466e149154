/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening a pool's drives, and keeping track of them. For fibers. */
#pragma once

#include "state.h"

/* A drive that was just let go of, or whose daemon was just killed, is free within moments. */
#define BUSY_POLL_US 5000
#define BUSY_POLLS 200

/* A drive by its bdev. `absence` says why that could not be made, if its code is not 0. */
struct drive_choice {
	const char *bdev;
	struct pvfs_error absence;
};

/* For a stack that is being opened. They only read. `pool` is zeros for an import. */
int drives_open_one(struct pool_stack *stack, const char *bdev, bool is_new, bool accepts_loss,
		    bool is_encrypted, struct pvfs_error *error);
int drives_open_pair(struct pool_stack *stack, const struct drive_choice choices[2],
		     const struct spdk_uuid *pool, struct pvfs_error *error);
/* Then, the first writes. */
int drives_start(struct pool_stack *stack, struct pvfs_error *error);
void drives_close(struct pool_stack *stack);

/* Also for outside fibers. */
struct member *drives_find(const struct pool_stack *stack, const char *bdev);
/* That of the smaller. */
uint64_t drives_size(const struct pool_stack *stack);
uint64_t drives_disk_sequence(const struct pool_stack *stack);

/* For those who change the drives. What the pool's open volumes rely on stays as it is. */
void drives_watch(struct pool_stack *stack, struct member *member);
void drives_follow_members(struct pool_stack *stack);
void drives_retry_later(struct pool_stack *stack);
struct mirror_options drives_mirror_options(struct pool_stack *stack);

/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening, starting, growing and closing a pool with the layers under it. For fibers. */
#pragma once

#include "drives.h"

/* The pool's name and the witness's folder outlast the stack. */
struct stack_options {
	struct drive_choice drives[2]; /* the second's `bdev` is NULL unless it is a mirror */
	const char *device;	       /* the physical one, or NULL for its medium's */
	struct key_source key;
	bool accepts_loss;   /* of what only a mirror's other half has */
	uint64_t most_bytes; /* of its drive that a new pool takes, or 0 */
	const char *witness_folder;
	void (*on_change)(void);
	struct pool_options pool; /* but for its base */
};

struct pool_stack *stack_open(const struct stack_options *options, struct pvfs_error *error);

/* The first step that writes to the drives: see pool_start(). */
int stack_start(struct pool_stack *stack, struct pvfs_error *error);

/* To its drives' present size. */
int stack_grow(struct pool_stack *stack, struct pvfs_error *error);

void stack_close(struct pool_stack *stack, bool leaves);

/* The rest is also for outside fibers. What is wrong with it, or NULL. */
const char *stack_failure(const struct pool_stack *stack);

/* Why its mirror lacks a drive. */
const char *stack_absence(const struct pool_stack *stack);

/* "healthy", "degraded", "rebuilding" or "failed", which is also for a `stack` of NULL. */
const char *stack_health(const struct pool_stack *stack);

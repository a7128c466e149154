/* SPDX-License-Identifier: BSD-3-Clause */
/* A pool with the layers under it. For fibers. */
#pragma once

#include "pool/pool.h"
#include "volume/volume.h"

struct pool_stack {
	struct pool *pool;
	struct pvfs_device device;
	struct dispatcher for_jobs;
};

/* It fills in the options' base. `drive` names the physical device, or is NULL for the medium's. */
struct pool_stack *stack_open(const struct device_options *base, const char *drive,
			      struct pool_options options, struct pvfs_error *error);

/* The first step that writes to the device: see pool_start(). */
int stack_start(struct pool_stack *stack, struct pvfs_error *error);

/* To its device's present size. */
int stack_grow(struct pool_stack *stack, struct pvfs_error *error);

void stack_close(struct pool_stack *stack, bool leaves);

/* What is wrong with it, or NULL. Also for outside fibers. */
const char *stack_failure(const struct pool_stack *stack);

/* SPDX-License-Identifier: BSD-3-Clause */
/* Requests for fibers, which wait for the result. A drive must be able to reach the buffers. */
#pragma once

#include "layer.h"
#include "support/fiber.h"

int io_do(struct layer_channel *channel, enum pvfs_op op, uint64_t offset, uint64_t length,
	  void *buffer);

/* Requests that are under way together. Zeros make a new group, and waiting makes it new again. */
struct io_group {
	unsigned int under_way, awaited;
	int status;
	struct waiter ended;
};

void io_group_submit(struct io_group *group, struct layer_channel *channel, enum pvfs_op op,
		     uint64_t offset, uint64_t length, void *buffer);
/* Until no more than so many are. The group goes on. */
void io_group_wait_until(struct io_group *group, unsigned int under_way);
/* Returns the first error. */
int io_group_wait(struct io_group *group);

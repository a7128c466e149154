/* SPDX-License-Identifier: BSD-3-Clause */
/* Copies ranges from one layer to the same offsets of another, many at a time. For a fiber. */
#pragma once

#include "layer.h"
#include "support/fiber.h"

#define COPIER_SLOTS 32

struct copier {
	uint8_t *buffers;
	unsigned int busy;
	int status;	/* the first error, after which nothing more is begun */
	bool is_target; /* where that was */
	struct waiter ended;
	struct copy_slot *free;
	struct copy_slot {
		struct pvfs_io io;
		struct iovec buffer;
		struct copier *copier;
		struct layer_channel *to;
		struct copy_slot *next_free;
	} slots[COPIER_SLOTS];
};

/* Returns 0 or -ENOMEM. Closing is also for one that is all zeros. */
int copier_open(struct copier *copier);
void copier_close(struct copier *copier);

/* Returns when all of it is under way. With a `from` of NULL, it is zeroed. */
void copier_copy(struct copier *copier, struct layer_channel *from, struct layer_channel *to,
		 uint64_t offset, uint64_t length);
/* Until nothing is under way. Returns `status`. */
int copier_wait(struct copier *copier);

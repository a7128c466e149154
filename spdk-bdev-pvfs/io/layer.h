/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The one interface between the layers of a request's way down: the scheduler, a pool's volume, a
 * device. A layer knows the one below it only as this.
 */
#pragma once

#include "pvfs/io.h"

/* One thread's way to a layer. */
struct layer_channel {
	/* The range is whole blocks within the layer, and is not empty except for a flush. */
	void (*submit)(struct layer_channel *channel, struct pvfs_io *io);
	/* No request may be under way. */
	void (*close)(struct layer_channel *channel);
	/* Optional: see pvfs_has_uncommitted(). */
	bool (*has_uncommitted)(struct layer_channel *channel);
};

struct layer {
	/* For the calling SPDK thread. NULL if it is out of memory, or of the drive's queues. */
	struct layer_channel *(*open_channel)(struct layer *layer);
	uint32_t block_size;
	/* What a zeroing costs here, in the scheduler's terms. */
	enum pvfs_op zeroing_costs_as;
};

static inline void layer_submit(struct layer_channel *channel, struct pvfs_io *io)
{
	channel->submit(channel, io);
}

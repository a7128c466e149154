/* SPDX-License-Identifier: BSD-3-Clause */
/* The scheduler as a layer: it takes one VM's requests to the layer below, whole or in pieces. */
#pragma once

#include "drive.h"
#include "io/layer.h"
#include "spdk/likely.h"

struct dispatcher {
	struct layer layer;
	struct layer *below;
	struct flow *flow;
	struct pvfs_counters *counters;
};

struct dispatch_channel {
	struct layer_channel layer;
	struct layer_channel *below;
	struct sched_queue *queue; /* in `flow` */
	struct pvfs_thread_counters *counters;
	struct spdk_io_channel *flow;
	uint32_t block_size;
	enum pvfs_op zeroing_costs_as;
};

/* For fibers. `drive` names the physical device. Closing is also for one that is all zeros. */
int dispatcher_open(struct dispatcher *dispatcher, struct layer *below, const char *drive,
		    struct sched_vm *vm, struct pvfs_counters *counters, struct pvfs_error *error);
void dispatcher_close(struct dispatcher *dispatcher);

static inline struct dispatch_channel *dispatch_channel_of(struct layer_channel *channel)
{
	return (struct dispatch_channel *)channel;
}

static inline enum pvfs_op dispatch_op_to_charge(const struct dispatch_channel *channel,
						 const struct pvfs_io *io)
{
	return spdk_unlikely(io->op == PVFS_OP_WRITE_ZEROES) ? channel->zeroing_costs_as : io->op;
}

/* What pvfs_held_requests() returns. */
extern _Thread_local unsigned int dispatch_held_requests;

/* What the layer's `submit` does. */
void dispatch_submit(struct dispatch_channel *channel, struct pvfs_io *io);

/* Counts and ends a request that need not or must not go on. */
void dispatch_answer(struct dispatch_channel *channel, struct pvfs_io *io, int status);

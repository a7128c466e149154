/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The scheduler's objects, as SPDK keeps such things: a drive is a physical device, a flow is a VM
 * on a drive, and each is an io_device with a channel for every thread.
 */
#pragma once

#include "pvfs/volume.h"
#include "sched/scheduler.h"
#include "spdk/thread.h"

/* What orders a VM's own requests, and a thread's part of it. ranks.c makes them. */
struct ranks {
	struct sched_device device;
	struct sched_flow flows[PVFS_RANKS];
	struct sched_seat seats[];
};

struct rank_lane {
	struct sched_lane lane;
	struct sched_queue queues[PVFS_RANKS];
	struct spdk_poller *poller; /* paused unless `polling` */
	unsigned int held;
	bool pumping, polling;
};

struct drive_channel {
	struct sched_lane lane;
	/* dispatch.c's. */
	bool pumping, polling;
	struct spdk_poller *poller; /* paused unless `polling` */
	unsigned int pieces;	    /* in the device */
};

struct flow_channel {
	struct sched_queue queue;
	_Atomic(struct ranks *) *ranks; /* the flow's */
	struct rank_lane *rank_lane;
	struct spdk_io_channel *drive;
};

static inline struct flow_channel *flow_channel_of(struct sched_queue *queue)
{
	return (struct flow_channel *)queue;
}

struct flow;

/* How many threads may use a drive at once. */
unsigned int drive_seats(void);

/* For fibers. The flow is the io_device; all its channels must have been put before the last put.
 */
struct flow *flow_get(const char *drive_name, struct sched_vm *vm, struct pvfs_error *error);
void flow_put(struct flow *flow);

const char *flow_drive_name(const struct flow *flow);

/* The bound on its VM's priority now, or 0. */
uint64_t flow_bound(const struct flow *flow);

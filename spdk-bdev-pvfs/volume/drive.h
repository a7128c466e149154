/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The scheduler's objects, as SPDK keeps such things: a drive is a physical device, a flow is a VM
 * on a drive, and each is an io_device with a channel for every thread.
 */
#pragma once

#include "pvfs/volume.h"
#include "sched/scheduler.h"
#include "spdk/thread.h"

struct drive_channel {
	struct sched_lane lane;
	/* dispatch.c's. */
	bool pumping, polling;
	struct spdk_poller *poller; /* paused unless `polling` */
	unsigned int pieces;	    /* in the device */
};

struct flow_channel {
	struct sched_queue queue;
	struct spdk_io_channel *drive;
};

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

/* SPDX-License-Identifier: BSD-3-Clause */
/* Who is active on a device, and so which priorities are bounded, and by how much. */
#pragma once

#include "relaxed.h"
#include "scheduler.h"

/* Tells the device that the queue's VM is active. */
void steering_announce(struct sched_queue *queue, uint64_t now_ns);

/* Gives the lane's samples to the governors and sets the bounds, unless another lane is at it. */
void steer(struct sched_lane *lane, uint64_t now_ns);

/* Makes a ticket a sample, if the lane wants one more. */
void steering_sample(struct sched_queue *queue, enum pvfs_op op, uint64_t length, uint64_t now_ns,
		     struct sched_ticket *ticket);

/* Shared lines cost more than all else here, so a load is shared only while it matters. */
static inline void steering_tell_load(struct sched_lane *lane, unsigned int priority)
{
	struct sched_class *class = &lane->device->classes[priority];
	struct sched_lane_class *ours = &lane->classes[priority];
	uint64_t load = LOAD(class->watched) ? ours->load : 0;

	if (__builtin_expect(load != ours->told, 0)) {
		atomic_fetch_add_explicit(&class->load, load - ours->told, memory_order_relaxed);
		ours->told = load;
	}
}

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Orders one VM's own requests to a drive by their rank. It is the scheduler once more, with the VM
 * as its device and the ranks as its priorities. What it lets go then waits among the VMs as any
 * request does, so a rank cannot enlarge a VM's share.
 *
 * A VM has none of this until it first sends a rank other than the normal one.
 */
#pragma once

#include "dispatch.h"
#include "spdk/likely.h"

void ranks_submit_in_order(struct dispatch_channel *channel, struct pvfs_io *io);

/* In place of dispatch_submit(). */
static inline void ranks_submit(struct dispatch_channel *channel, struct pvfs_io *io)
{
	if (spdk_unlikely(io->rank || atomic_load_explicit(flow_channel_of(channel->queue)->ranks,
							   memory_order_relaxed)))
		ranks_submit_in_order(channel, io);
	else
		dispatch_submit(channel, io);
}

/* Sends on all that wait here now. Also for NULL. */
void ranks_hurry(struct rank_lane *lane);

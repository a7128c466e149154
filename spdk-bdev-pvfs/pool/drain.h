/* SPDX-License-Identifier: BSD-3-Clause */
/* Waiting for the other threads to be done with what they have read from a map. For fibers. */
#pragma once

#include "state.h"

/* Until each lookup that has begun has ended. That takes no I/O. */
void drain_lookups(struct pool *pool);

/* Until the requests that those lookups sent to the device have ended too. */
void drain_requests(struct pool *pool);

/* Whether any of the volume's writes is in the device, once the lookups have ended. */
bool drain_has_writes(struct pool *pool, const struct pool_disk *disk);

/* Sends guests' requests to another layer. Afterwards the pool has no channel to the former. */
void pool_rebase(struct pool *pool, struct layer *layer);

/* For a request's own thread, as it goes to the device and comes back. */
static inline uint8_t drain_enter(struct pool_channel *channel)
{
	channel->in_device[channel->epoch]++;
	return (uint8_t)channel->epoch;
}

static inline void drain_leave(struct pool_channel *channel, unsigned int epoch)
{
	if (--channel->in_device[epoch] == 0 && channel->drain && epoch != channel->epoch) {
		spdk_for_each_channel_continue(channel->drain, 0);
		channel->drain = NULL;
	}
}

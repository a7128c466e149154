/* SPDX-License-Identifier: BSD-3-Clause */
#include "drain.h"

static void pass_channel(struct spdk_io_channel_iter *iterator)
{
	spdk_for_each_channel_continue(iterator, 0);
}

static void drain_channel(struct spdk_io_channel_iter *iterator)
{
	struct pool_channel *channel =
		spdk_io_channel_get_ctx(spdk_io_channel_iter_get_channel(iterator));

	if (channel->in_device[channel->epoch] == 0) {
		spdk_for_each_channel_continue(iterator, 0);
		return;
	}
	channel->drain = iterator;
	channel->epoch ^= 1;
}

static void all_visited(struct spdk_io_channel_iter *iterator, int status)
{
	waiter_done(spdk_io_channel_iter_get_ctx(iterator), status);
}

static void visit_channels(struct pool *pool, spdk_channel_msg visit)
{
	struct waiter visited = { 0 };

	spdk_for_each_channel(pool, visit, &visited, all_visited);
	waiter_wait(&visited);
}

void drain_lookups(struct pool *pool)
{
	visit_channels(pool, pass_channel);
}

void drain_requests(struct pool *pool)
{
	fiber_lock(&pool->drain_lock);
	visit_channels(pool, drain_channel);
	fiber_unlock(&pool->drain_lock);
}

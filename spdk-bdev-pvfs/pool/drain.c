/* SPDX-License-Identifier: BSD-3-Clause */
#include "drain.h"

#include "request.h"

#define RETRY_AFTER_US 100000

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

struct visit {
	struct waiter ended;
	const struct pool_disk *disk;
};

static void look_for_writes(struct spdk_io_channel_iter *iterator)
{
	const struct visit *visit = spdk_io_channel_iter_get_ctx(iterator);
	const struct pool_channel *channel =
		spdk_io_channel_get_ctx(spdk_io_channel_iter_get_channel(iterator));
	const struct disk_channel *disk;
	bool found = false;

	LIST_FOREACH(disk, &channel->disks, link)
		found |= disk->disk == visit->disk && disk->writes;
	spdk_for_each_channel_continue(iterator, found);
}

static void all_visited(struct spdk_io_channel_iter *iterator, int status)
{
	waiter_done(&((struct visit *)spdk_io_channel_iter_get_ctx(iterator))->ended, status);
}

static int visit_channels(struct pool *pool, spdk_channel_msg call, const struct pool_disk *disk)
{
	struct visit visit = { .disk = disk };

	spdk_for_each_channel(pool, call, &visit, all_visited);
	return waiter_wait(&visit.ended);
}

void drain_lookups(struct pool *pool)
{
	visit_channels(pool, pass_channel, NULL);
}

void drain_requests(struct pool *pool)
{
	fiber_lock(&pool->drain_lock);
	visit_channels(pool, drain_channel, NULL);
	fiber_unlock(&pool->drain_lock);
}

bool drain_has_writes(struct pool *pool, const struct pool_disk *disk)
{
	return visit_channels(pool, look_for_writes, disk);
}

static void open_anew(struct spdk_io_channel_iter *iterator)
{
	const struct pool *pool = spdk_io_channel_iter_get_io_device(iterator);
	struct pool_channel *channel =
		spdk_io_channel_get_ctx(spdk_io_channel_iter_get_channel(iterator));
	struct layer *layer = pool->base.layer;
	struct layer_channel *opened = channel->former ? NULL : layer->open_channel(layer);

	if (opened) {
		channel->former = channel->below;
		channel->below = opened;
	}
	spdk_for_each_channel_continue(iterator, channel->former ? 0 : -ENOMEM);
}

static void close_former(struct spdk_io_channel_iter *iterator)
{
	struct pool_channel *channel =
		spdk_io_channel_get_ctx(spdk_io_channel_iter_get_channel(iterator));

	if (channel->former)
		channel->former->close(channel->former);
	channel->former = NULL;
	spdk_for_each_channel_continue(iterator, 0);
}

void pool_rebase(struct pool *pool, struct layer *layer)
{
	pool->base.layer = layer;
	while (visit_channels(pool, open_anew, NULL))
		fiber_sleep(RETRY_AFTER_US);
	drain_requests(pool);
	visit_channels(pool, close_former, NULL);
}

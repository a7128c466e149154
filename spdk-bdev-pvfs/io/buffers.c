/* SPDX-License-Identifier: BSD-3-Clause */
#include "buffers.h"

#include "spdk/env.h"
#include "spdk/likely.h"
#include "spdk/util.h"

#define ALIGNMENT 4096

/* About 60 large buffers, or 1,000 small ones. */
#define SHARE_BYTES (UINT64_C(8) << 20)

/* Small ones that a thread keeps, so that they stay in the CPU's cache. */
#define KEPT_BUFFERS 128

/* Its address is also an io_device, whose channels are `struct spdk_iobuf_channel`. */
static struct spdk_iobuf_opts pool;
static const char pool_user[] = "pvfs";

static uint32_t size_of(const struct buffer *buffer)
{
	return buffer->length <= pool.small_bufsize ? pool.small_bufsize : BUFFER_MAX_BYTES;
}

bool buffer_take(struct buffer_share *share, struct buffer *buffer, uint64_t length)
{
	*buffer = (struct buffer){ .length = (uint32_t)length };
	if (share->bytes >= SHARE_BYTES)
		return false;
	if (spdk_likely(length <= pool.large_bufsize))
		buffer->bytes =
			spdk_iobuf_get(spdk_io_channel_get_ctx(share->pool), length, NULL, NULL);
	if (spdk_unlikely(!buffer->bytes) && share->bytes <= BUFFER_MAX_BYTES) {
		buffer->bytes = spdk_dma_malloc(length, ALIGNMENT, NULL);
		buffer->is_from_heap = true;
	}
	share->bytes += buffer->bytes ? size_of(buffer) : 0;
	return buffer->bytes;
}

void buffer_put(struct buffer_share *share, struct buffer *buffer)
{
	if (!buffer->bytes)
		return;
	if (spdk_unlikely(buffer->is_from_heap))
		spdk_dma_free(buffer->bytes);
	else
		spdk_iobuf_put(spdk_io_channel_get_ctx(share->pool), buffer->bytes, buffer->length);
	share->bytes -= size_of(buffer);
	buffer->bytes = NULL;
}

void buffer_hand_over(struct buffer_share *from, struct buffer_share *to,
		      const struct buffer *buffer)
{
	uint32_t size = buffer->bytes ? size_of(buffer) : 0;

	from->bytes -= size;
	to->bytes += size;
}

int buffer_share_open(struct buffer_share *share)
{
	*share = (struct buffer_share){ .pool = spdk_get_io_channel(&pool) };
	return share->pool ? 0 : -ENOMEM;
}

void buffer_share_close(struct buffer_share *share)
{
	if (share->pool)
		spdk_put_io_channel(share->pool);
}

/* One for each thread, since SPDK allows a thread only 64 ways to its pool. */
static int open_pool_channel(void *unused, void *channel)
{
	uint64_t spare = pool.small_pool_count / spdk_env_get_core_count() / 16;

	return spdk_iobuf_channel_init(
		channel, pool_user,
		spare < KEPT_BUFFERS / 8 ? 0 : (uint32_t)spdk_min(spare, KEPT_BUFFERS), 0);
}

static void close_pool_channel(void *unused, void *channel)
{
	spdk_iobuf_channel_fini(channel);
}

int buffers_start(void)
{
	spdk_iobuf_get_opts(&pool, sizeof(pool));
	spdk_io_device_register(&pool, open_pool_channel, close_pool_channel,
				sizeof(struct spdk_iobuf_channel), "pvfs_buffers");
	return spdk_iobuf_register_module(pool_user);
}

void buffers_stop(void)
{
	spdk_io_device_unregister(&pool, NULL);
}

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A pool volume's data path. A request goes to the device one cluster after another, as itself:
 * its range and buffers are narrowed to each piece, and put back at the end.
 */
#include "pool.h"
#include "spdk/likely.h"
#include "spdk/util.h"

/* Filling more of a read with zeros waits until the reactor's other work has had a turn. */
#define ZEROS_PER_TURN (UINT64_C(4) << 20)

static void advance(struct pvfs_io *io);

/* Narrows the buffers to `io->length` bytes, after those that are done. */
static void narrow(struct pvfs_io *io)
{
	struct pvfs_io_whole *whole = &io->internal.whole;
	struct iovec *first = whole->iov, *last;
	uint64_t skip = whole->progress, end;

	for (; skip >= first->iov_len; first++)
		skip -= first->iov_len;
	for (last = first, end = skip + io->length; end > last->iov_len; last++)
		end -= last->iov_len;

	whole->first = *first;
	whole->last = *last;
	last->iov_len = end;
	first->iov_base = (uint8_t *)first->iov_base + skip;
	first->iov_len -= skip;
	io->iov = first;
	io->iov_count = (int)(last - first) + 1;
}

static inline bool is_narrowed(const struct pvfs_io *io)
{
	return io->length != io->internal.whole.length && io->internal.whole.op <= PVFS_OP_WRITE;
}

static inline void end_piece(struct pvfs_io *io)
{
	if (spdk_unlikely(is_narrowed(io))) {
		io->iov[io->iov_count - 1] = io->internal.whole.last;
		io->iov[0] = io->internal.whole.first;
	}
	io->internal.whole.progress += io->length;
}

static inline void finish(struct pvfs_io *io, int status)
{
	const struct pvfs_io_whole *whole = &io->internal.whole;

	io->done = whole->done;
	io->op = whole->op;
	io->offset = whole->offset;
	io->length = whole->length;
	io->iov = whole->iov;
	io->iov_count = whole->iov_count;
	io->done(io, status);
}

static void piece_done(struct pvfs_io *io, int status)
{
	const struct pvfs_io_whole *whole = &io->internal.whole;
	struct pool_channel *channel = whole->channel;

	if (--channel->in_device[whole->epoch] == 0 && spdk_unlikely(channel->drain != NULL) &&
	    whole->epoch != channel->epoch) {
		spdk_for_each_channel_continue(channel->drain, 0);
		channel->drain = NULL;
	}
	end_piece(io);
	if (status || whole->progress == whole->length)
		finish(io, status);
	else
		advance(io);
}

bool pool_wants_release(const struct pvfs_io *io)
{
	const struct pvfs_io_whole *whole = &io->internal.whole;

	return whole->op == PVFS_OP_DISCARD && io->length >> whole->disk->pool->cluster_shift &&
	       whole->disk->releases;
}

/* The scheduler must not take this request's latency for the drive's. */
static void say_nothing_of_the_drive(struct pvfs_io *io)
{
	io->internal.turn.ticket.sampled = false;
}

static void advance(struct pvfs_io *io)
{
	struct pvfs_io_whole *whole = &io->internal.whole;
	struct pool_channel *channel = whole->channel;
	struct pool *pool = whole->disk->pool;
	uint64_t cluster_bytes = UINT64_C(1) << pool->cluster_shift, begun_at = whole->progress;

	do {
		if (spdk_unlikely(whole->progress - begun_at >= ZEROS_PER_TURN) &&
		    whole->op == PVFS_OP_READ) {
			pool_resume(io, 0);
			return;
		}

		uint64_t position = whole->offset + whole->progress,
			 within = position & (cluster_bytes - 1);
		uint32_t element = whole->disk->map[position >> pool->cluster_shift];
		bool stays_zero = !element && whole->op != PVFS_OP_WRITE;

		io->length = spdk_min(whole->length - whole->progress, cluster_bytes - within);
		if (spdk_unlikely(!stays_zero && whole->op != PVFS_OP_READ &&
				  (!(element & MAP_OWNED) || pool_wants_release(io)))) {
			say_nothing_of_the_drive(io);
			mailbox_post(&pool->allocator_mail, io);
			return;
		}
		if (spdk_unlikely(is_narrowed(io)))
			narrow(io);

		if (spdk_likely(!stays_zero)) {
			io->offset = pool->data_offset +
				     ((uint64_t)MAP_PLACE(element) << pool->cluster_shift) + within;
			whole->epoch = channel->epoch;
			channel->in_device[channel->epoch]++;
			device_submit(&channel->device, io);
			return;
		}
		say_nothing_of_the_drive(io);
		if (whole->op == PVFS_OP_READ)
			spdk_iov_memset(io->iov, io->iov_count, 0);
		end_piece(io);
	} while (whole->progress < whole->length);
	finish(io, 0);
}

void pool_submit(struct pool_channel *channel, struct pool_disk *disk, struct pvfs_io *io)
{
	struct pvfs_io_whole *whole = &io->internal.whole;

	/* Every cluster in a map is committed already, so only data is left to flush. */
	if (io->op == PVFS_OP_FLUSH) {
		device_submit(&channel->device, io);
		return;
	}

	whole->done = io->done;
	whole->op = io->op;
	whole->offset = io->offset;
	whole->length = io->length;
	whole->iov = io->iov;
	whole->iov_count = io->iov_count;
	whole->progress = 0;
	whole->disk = disk;
	whole->channel = channel;
	io->done = piece_done;
	/* A discard goes down as zeros, since a drive's own may leave the old data readable. */
	io->may_deallocate = io->op == PVFS_OP_DISCARD;
	if (io->op == PVFS_OP_DISCARD)
		io->op = PVFS_OP_WRITE_ZEROES;
	advance(io);
}

void pool_resume(struct pvfs_io *io, int status)
{
	io->internal.status = status;
	mailbox_post(&io->internal.whole.channel->resumed, io);
}

static void resumed(struct pvfs_io *io)
{
	if (io->internal.status)
		finish(io, io->internal.status);
	else
		advance(io);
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

static void drained(struct spdk_io_channel_iter *iterator, int status)
{
	waiter_done(spdk_io_channel_iter_get_ctx(iterator), status);
}

void pool_drain(struct pool *pool)
{
	struct waiter waiter = { 0 };

	spdk_for_each_channel(pool, drain_channel, &waiter, drained);
	waiter_wait(&waiter);
}

int pool_channel_create(void *pool, void *channel)
{
	struct pool_channel *ours = channel;

	*ours = (struct pool_channel){ .resumed = { .thread = spdk_get_thread(),
						    .receive = resumed } };
	return device_channel_open(&ours->device, &((struct pool *)pool)->device);
}

void pool_channel_destroy(void *pool, void *channel)
{
	device_channel_close(&((struct pool_channel *)channel)->device);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "io.h"

#include "drain.h"
#include "io/split.h"
#include "request.h"
#include "spdk/likely.h"
#include "spdk/util.h"

/* After so many zeros for one part of a read, the thread's other work has a turn. */
#define ZEROS_AT_ONCE (UINT64_C(128) << 10)

/* A longer write goes in parts, so that no lookup is long. */
#define LONGEST_WRITE (UINT64_C(4) << 20)

/* A request for a whole block, on behalf of one for part of it. */
struct block_io {
	struct pvfs_io io;
	struct pvfs_io *part;
	struct iovec buffer;
	uint8_t bytes[BLOCK_BYTES];
};

static void submit(struct layer_channel *layer_channel, struct pvfs_io *io);

static struct disk_channel *channel_of(struct layer_channel *channel)
{
	return SPDK_CONTAINEROF(channel, struct disk_channel, channel);
}

static inline void back_from_device(struct pvfs_io *io)
{
	const struct pvfs_io_pool *ours = &io->internal.pool;

	drain_leave(ours->channel->pool, ours->epoch);
	ours->channel->writes -= io->op != PVFS_OP_READ;
	io->offset = ours->offset;
	io->done = ours->done;
}

static void device_done(struct pvfs_io *io, int status)
{
	back_from_device(io);
	io->done(io, status);
}

static inline void send_to_device(struct disk_channel *channel, struct pvfs_io *io, uint64_t offset,
				  void (*done)(struct pvfs_io *, int))
{
	struct pvfs_io_pool *ours = &io->internal.pool;

	ours->channel = channel;
	ours->done = io->done;
	ours->offset = io->offset;
	ours->epoch = drain_enter(channel->pool);
	channel->writes += io->op != PVFS_OP_READ;
	/* A drive's own discard may leave the old data readable. Only parts of one come here. */
	if (spdk_unlikely(io->op == PVFS_OP_DISCARD))
		io->op = PVFS_OP_WRITE_ZEROES;
	io->offset = offset;
	io->done = done;
	layer_submit(channel->pool->below, io);
}

static void ask(struct disk_channel *channel, struct pvfs_io *io, enum request_step step)
{
	io->internal.pool.channel = channel;
	io->internal.pool.step = step;
	io->internal.pool.give_up_at = 0;
	mailbox_post(&channel->disk->pool->requests, io);
}

/* As much of a range as is whole units, or else is part of one unit. */
static uint64_t whole_units_or_part(uint64_t offset, uint64_t length, uint64_t unit)
{
	if (offset % unit || length < unit)
		return spdk_min(length, unit - offset % unit);
	return length - length % unit;
}

static struct block_io *new_block_io(struct pvfs_io *part, uint64_t size,
				     void (*done)(struct pvfs_io *, int))
{
	struct block_io *block = malloc(sizeof(*block));

	if (!block)
		return NULL;
	block->part = part;
	block->buffer = (struct iovec){ block->bytes, size };
	block->io = (struct pvfs_io){ .done = done,
				      .op = PVFS_OP_READ,
				      .offset = part->offset - part->offset % size,
				      .length = size,
				      .iov = &block->buffer,
				      .iov_count = 1,
				      .must_copy = true };
	return block;
}

/* Reads. */

static void read_block_done(struct pvfs_io *io, int status)
{
	struct block_io *block = SPDK_CONTAINEROF(io, struct block_io, io);
	struct pvfs_io *part = block->part;

	if (!status)
		io_copy(part, part->offset, block->bytes + (part->offset - io->offset),
			part->length);
	part->internal.overhead.bytes += io->length - part->length;
	free(block);
	part->done(part, status);
}

static void read_part_of_device_block(struct disk_channel *channel, struct pvfs_io *io,
				      uint64_t offset)
{
	struct block_io *block = new_block_io(io, channel->device_block, read_block_done);

	if (block)
		send_to_device(channel, &block->io, offset - offset % channel->device_block,
			       device_done);
	else
		io->done(io, -ENOMEM);
}

static inline uint64_t read_length(const struct disk_channel *channel, uint64_t offset,
				   struct mapping mapping)
{
	if (spdk_unlikely(!mapping.offset))
		return spdk_min(mapping.length, ZEROS_AT_ONCE);
	if (spdk_unlikely(channel->always_claims))
		return whole_units_or_part(offset, mapping.length, channel->device_block);
	return mapping.length;
}

static uint64_t next_read(struct layer_channel *layer_channel, const struct pvfs_io *whole,
			  uint64_t offset, uint64_t left)
{
	const struct disk_channel *channel = channel_of(layer_channel);

	return read_length(channel, offset, map_look_up(&channel->disk->map, offset, left));
}

static inline void submit_read(struct disk_channel *channel, struct pvfs_io *io)
{
	struct mapping mapping = map_look_up(&channel->disk->map, io->offset, io->length);

	if (spdk_unlikely(read_length(channel, io->offset, mapping) < io->length)) {
		io_split(&channel->channel, io, next_read);
	} else if (spdk_likely(mapping.offset && io->length >= channel->device_block)) {
		send_to_device(channel, io, mapping.offset, device_done);
	} else if (mapping.offset) {
		read_part_of_device_block(channel, io, mapping.offset);
	} else {
		spdk_iov_memset(io->iov, io->iov_count, 0);
		io->internal.overhead.hides_drive = true;
		io->internal.pool.channel = channel;
		if (io->length == ZEROS_AT_ONCE)
			request_reply(io, STEP_COMPLETE, 0);
		else
			io->done(io, 0);
	}
}

/* Writes, and zeroings that are written. */

/*
 * On a device whose blocks are larger than the volume's sectors, a write to part of a block writes
 * all of it. Any other write to that block must wait meanwhile, so none goes without a claim.
 */
static inline struct mapping look_up_for_write(const struct disk_channel *channel, uint64_t offset,
					       uint64_t length)
{
	/* In this order: a snapshot thaws the volume only after it has changed the map. */
	bool must_claim =
		channel->always_claims || channel->disk->is_frozen || channel->disk->is_followed;
	struct mapping mapping =
		map_look_up(&channel->disk->map, offset, spdk_min(length, LONGEST_WRITE));

	mapping.is_writable &= !must_claim;
	return mapping;
}

static inline uint64_t write_length(enum pvfs_op op, uint64_t offset, uint64_t left,
				    struct mapping mapping)
{
	if (spdk_likely(mapping.is_writable) || (op != PVFS_OP_WRITE && !mapping.offset))
		return mapping.length;
	return whole_units_or_part(offset, spdk_min(left, CLUSTER_BYTES - offset % CLUSTER_BYTES),
				   BLOCK_BYTES);
}

static uint64_t next_write(struct layer_channel *layer_channel, const struct pvfs_io *whole,
			   uint64_t offset, uint64_t left)
{
	return write_length(whole->op, offset, left,
			    look_up_for_write(whole->internal.pool.channel, offset, left));
}

static inline void submit_write(struct disk_channel *channel, struct layer_channel *for_parts,
				struct pvfs_io *io)
{
	struct mapping mapping = look_up_for_write(channel, io->offset, io->length);

	if (spdk_unlikely(write_length(io->op, io->offset, io->length, mapping) < io->length)) {
		io->internal.pool.channel = channel;
		io_split(for_parts, io, next_write);
	} else if (spdk_likely(mapping.is_writable)) {
		send_to_device(channel, io, mapping.offset, device_done);
	} else if (io->op != PVFS_OP_WRITE && !mapping.offset) {
		io->done(io, 0);
	} else {
		ask(channel, io, STEP_CLAIM);
	}
}

static void submit_zeros(struct layer_channel *for_zeros, struct pvfs_io *io)
{
	submit_write(SPDK_CONTAINEROF(for_zeros, struct disk_channel, for_zeros), for_zeros, io);
}

static uint64_t claimed_offset(const struct pvfs_io *io)
{
	return io->internal.pool.claim->place * CLUSTER_BYTES + io->offset % CLUSTER_BYTES;
}

static void report_written(struct pvfs_io *io, int status)
{
	io->internal.status = status;
	ask(io->internal.pool.channel, io, STEP_WRITTEN);
}

static void claimed_write_done(struct pvfs_io *io, int status)
{
	back_from_device(io);
	report_written(io, status);
}

static void filled_block_done(struct pvfs_io *io, int status)
{
	struct block_io *block = SPDK_CONTAINEROF(io, struct block_io, io);
	struct pvfs_io *part = block->part;

	free(block);
	report_written(part, status);
}

static void old_block_read(struct pvfs_io *io, int status)
{
	struct block_io *block = SPDK_CONTAINEROF(io, struct block_io, io);
	struct pvfs_io *part = block->part;
	struct pvfs_io_overhead *overhead = &part->internal.overhead;
	uint64_t within = part->offset - io->offset;
	bool was_read = !io->internal.overhead.hides_drive;

	if (status) {
		filled_block_done(io, status);
		return;
	}
	if (part->op == PVFS_OP_WRITE)
		io_copy(part, part->offset, block->bytes + within, part->length);
	else
		memset(block->bytes + within, 0, part->length);
	overhead->requests += was_read;
	overhead->bytes += (1 + was_read) * BLOCK_BYTES - part->length;
	overhead->hides_drive = true;
	io->op = PVFS_OP_WRITE;
	io->done = filled_block_done;
	send_to_device(part->internal.pool.channel, io, claimed_offset(part) - within, device_done);
}

static void fill_block(struct pvfs_io *io)
{
	struct block_io *block = new_block_io(io, BLOCK_BYTES, old_block_read);

	if (block)
		submit(&io->internal.pool.channel->channel, &block->io);
	else
		report_written(io, -ENOMEM);
}

/* Discards and zeroings, which mostly change only the map. */

static uint64_t next_clearing(struct layer_channel *channel, const struct pvfs_io *whole,
			      uint64_t offset, uint64_t left)
{
	left = spdk_min(left, LEAF_BYTES - offset % LEAF_BYTES);

	/* Whole clusters go apart from the rest: even a pool that is short of room frees those. */
	uint64_t length = whole_units_or_part(offset, left, CLUSTER_BYTES);

	return whole_units_or_part(offset, length, BLOCK_BYTES);
}

static void submit_clearing(struct disk_channel *channel, struct pvfs_io *io)
{
	if (next_clearing(&channel->channel, io, io->offset, io->length) < io->length) {
		io_split(&channel->channel, io, next_clearing);
		return;
	}

	struct mapping mapping = map_look_up(&channel->disk->map, io->offset, io->length);

	io->internal.overhead.hides_drive = true;
	if (!mapping.offset && mapping.length == io->length)
		io->done(io, 0);
	else
		ask(channel, io, STEP_CLEAR);
}

static bool has_uncommitted(struct layer_channel *channel)
{
	const struct pool_disk *disk = channel_of(channel)->disk;

	return disk->changed_until > disk->pool->durable_until;
}

static void flush_done(struct pvfs_io *io, int status)
{
	const struct pool *pool = io->internal.pool.channel->disk->pool;

	/* Other volumes' first writes may have been lost with it. */
	if (status && !pool->base.writes_last)
		pool->journal.file->is_suspect = true;
	drain_leave(io->internal.pool.channel->pool, io->internal.pool.epoch);
	io->done = io->internal.pool.done;
	io->done(io, status);
}

static void submit_flush(struct disk_channel *channel, struct pvfs_io *io)
{
	io->internal.pool.channel = channel;
	if (has_uncommitted(&channel->channel)) {
		mailbox_post(&channel->disk->pool->flushes, io);
		return;
	}
	io->internal.pool.done = io->done;
	io->internal.pool.epoch = drain_enter(channel->pool);
	io->done = flush_done;
	layer_submit(channel->pool->below, io);
}

static void submit(struct layer_channel *layer_channel, struct pvfs_io *io)
{
	struct disk_channel *channel = channel_of(layer_channel);

	if (io->op == PVFS_OP_READ)
		submit_read(channel, io);
	else if (io->op == PVFS_OP_WRITE)
		submit_write(channel, layer_channel, io);
	else if (io->op == PVFS_OP_FLUSH)
		submit_flush(channel, io);
	else
		submit_clearing(channel, io);
}

static void receive_reply(struct pvfs_io *io)
{
	struct disk_channel *channel = io->internal.pool.channel;

	switch (io->internal.pool.step) {
	case STEP_WRITE:
		send_to_device(channel, io, claimed_offset(io), claimed_write_done);
		break;
	case STEP_FILL_BLOCK:
		fill_block(io);
		break;
	case STEP_WRITE_ZEROS:
		/* As parts even if there is only one, since those may change their op. */
		io->internal.overhead.bytes += io->length;
		io_split(&channel->for_zeros, io, next_write);
		break;
	default:
		io->done(io, io->internal.status);
	}
}

static void close_channel(struct layer_channel *channel)
{
	LIST_REMOVE(channel_of(channel), link);
	spdk_put_io_channel(channel_of(channel)->pool_handle);
	free(channel_of(channel));
}

static struct layer_channel *open_channel(struct layer *layer)
{
	struct pool_disk *disk = SPDK_CONTAINEROF(layer, struct pool_disk, layer);
	struct disk_channel *channel = malloc(sizeof(*channel));
	struct spdk_io_channel *handle = channel ? spdk_get_io_channel(disk->pool) : NULL;

	if (!handle) {
		free(channel);
		return NULL;
	}
	*channel = (struct disk_channel){
		.channel = { submit, close_channel, has_uncommitted },
		.for_zeros.submit = submit_zeros,
		.disk = disk,
		.pool = spdk_io_channel_get_ctx(handle),
		.pool_handle = handle,
		.device_block = disk->pool->base.for_fibers->block_size,
		.always_claims = layer->block_size < disk->pool->base.for_fibers->block_size,
	};
	LIST_INSERT_HEAD(&channel->pool->disks, channel, link);
	return &channel->channel;
}

struct layer *disk_layer(struct pool *pool, struct pool_disk *disk)
{
	if (disk->pool)
		return &disk->layer;
	disk->pool = pool;
	disk->layer = (struct layer){ .open_channel = open_channel,
				      .block_size = disk->entry.block_size,
				      .zeroing_costs_as = PVFS_OP_DISCARD };
	return &disk->layer;
}

int pool_channel_create(void *pool, void *channel)
{
	struct layer *below = ((struct pool *)pool)->base.layer;
	struct pool_channel *ours = channel;

	*ours = (struct pool_channel){
		.below = below->open_channel(below),
		.replies = { .thread = spdk_get_thread(), .receive = receive_reply },
	};
	return ours->below ? 0 : -ENOMEM;
}

void pool_channel_destroy(void *pool, void *channel)
{
	const struct pool_channel *ours = channel;

	ours->below->close(ours->below);
	if (ours->former)
		ours->former->close(ours->former);
}

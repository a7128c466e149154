/* SPDX-License-Identifier: BSD-3-Clause */
#include "bounce.h"

#include "command.h"
#include "io/split.h"
#include "spdk/env.h"
#include "spdk/likely.h"
#include "spdk/util.h"

#define PAGE 4096
#define MAX_RAGGED_BUFFERS 32

/* Also the size of each Write Zeroes: drives limit that, and SPDK 26.01 does not ask them. */
#define MAX_PIECE_BYTES (UINT32_C(128) << 10)

/* A channel's share of SPDK's pool: about 60 large buffers, or 1,000 small ones. */
#define CHANNEL_BUFFER_BYTES (UINT64_C(8) << 20)

struct bounce_piece {
	struct pvfs_io io;
	struct pvfs_io *whole;
	struct iovec buffer;
	struct bounce_piece *next_free;
};

/* Its address is also an io_device, whose channels are `struct spdk_iobuf_channel`. */
static struct spdk_iobuf_opts buffer_pool;
static const char pool_user[] = "pvfs";

static uint32_t buffer_size_for(uint64_t length)
{
	return length <= buffer_pool.small_bufsize ? buffer_pool.small_bufsize :
						     buffer_pool.large_bufsize;
}

/* NULL if the piece must wait for one that is under way. With none under way, memory is out. */
static struct bounce_piece *piece_get(struct bounce *bounce, uint64_t length)
{
	if (bounce->buffer_bytes >= CHANNEL_BUFFER_BYTES)
		return NULL;
	if (!bounce->free)
		bounce->free = calloc(1, sizeof(*bounce->free));

	struct bounce_piece *piece = bounce->free;
	void *buffer = piece ? spdk_iobuf_get(spdk_io_channel_get_ctx(bounce->buffers), length,
					      NULL, NULL) :
			       NULL;

	if (piece && !buffer && bounce->buffer_bytes == 0) {
		if (!bounce->own_buffer)
			bounce->own_buffer = spdk_dma_malloc(MAX_PIECE_BYTES, PAGE, NULL);
		buffer = bounce->own_buffer;
	}
	if (!buffer)
		return NULL;
	bounce->free = piece->next_free;
	bounce->buffer_bytes += buffer_size_for(length);
	piece->buffer = (struct iovec){ buffer, length };
	return piece;
}

static void piece_put(struct bounce *bounce, struct bounce_piece *piece)
{
	if (piece->buffer.iov_base != bounce->own_buffer)
		spdk_iobuf_put(spdk_io_channel_get_ctx(bounce->buffers), piece->buffer.iov_base,
			       piece->buffer.iov_len);
	bounce->buffer_bytes -= buffer_size_for(piece->buffer.iov_len);
	piece->next_free = bounce->free;
	bounce->free = piece;
}

static void piece_copy(const struct bounce_piece *piece)
{
	io_copy(piece->whole, piece->io.offset, piece->buffer.iov_base, piece->io.length);
}

static void start_pieces(struct bounce *bounce);

static void piece_done(struct pvfs_io *io, int status)
{
	struct bounce_piece *piece = SPDK_CONTAINEROF(io, struct bounce_piece, io);
	struct bounce *bounce = &io->internal.device.channel->bounce;
	struct pvfs_io *whole = piece->whole;

	if (!status && whole->op == PVFS_OP_READ)
		piece_copy(piece);
	piece_put(bounce, piece);
	whole->internal.status = whole->internal.status ?: status;
	if (--whole->internal.device.bounce.pieces == 0 && whole->internal.device.bounce.left == 0)
		whole->done(whole, whole->internal.status);
	start_pieces(bounce);
}

static void piece_send(struct pvfs_io *io, enum pvfs_op op, void (*done)(struct pvfs_io *, int))
{
	io->op = op;
	io->done = done;
	command_submit(io);
}

static void send_buffer_of_zeros(struct pvfs_io *io)
{
	memset(io->iov->iov_base, 0, io->length);
	piece_send(io, PVFS_OP_WRITE, piece_done);
}

/* A drive may also be set to fail reads of blocks that it has deallocated. */
static void zeros_read_back(struct pvfs_io *io, int status)
{
	const uint8_t *bytes = io->iov->iov_base;

	if (!status && bytes[0] == 0 && memcmp(bytes, bytes + 1, io->length - 1) == 0)
		piece_done(io, 0);
	else
		send_buffer_of_zeros(io);
}

static void write_zeroes_done(struct pvfs_io *io, int status)
{
	if (status)
		send_buffer_of_zeros(io);
	else
		piece_send(io, PVFS_OP_READ, zeros_read_back);
}

static void piece_start(struct bounce_piece *piece)
{
	const struct pvfs_io *whole = piece->whole;
	const struct pvfs_device_channel *channel = whole->internal.device.channel;
	struct pvfs_io *io = &piece->io;

	if (whole->op == PVFS_OP_READ) {
		/* A null bdev fills no buffer, and this one may have held another VM's data. */
		if (channel->device->medium == MEDIUM_MEMORY)
			memset(piece->buffer.iov_base, 0, io->length);
		piece_send(io, PVFS_OP_READ, piece_done);
	} else if (whole->op == PVFS_OP_WRITE) {
		piece_copy(piece);
		piece_send(io, PVFS_OP_WRITE, piece_done);
	} else if (channel->refuses_write_zeroes) {
		send_buffer_of_zeros(io);
	} else {
		piece_send(io, PVFS_OP_WRITE_ZEROES, write_zeroes_done);
	}
}

/* Requests take turns, a piece each, so that a long one holds up no other. False if none can go. */
static bool start_next_piece(struct bounce *bounce)
{
	struct pvfs_io *io = bounce->waiting.first;
	uint64_t *left = &io->internal.device.bounce.left;
	uint64_t most = spdk_min(buffer_pool.large_bufsize / PAGE * PAGE, MAX_PIECE_BYTES);
	struct bounce_piece *piece =
		io->internal.status ? NULL : piece_get(bounce, spdk_min(*left, most));

	if (!piece && !io->internal.status && bounce->buffer_bytes)
		return false;
	io_queue_take(&bounce->waiting);
	if (!piece) {
		io->internal.status = io->internal.status ?: -ENOMEM;
		*left = 0;
		if (io->internal.device.bounce.pieces == 0)
			io->done(io, io->internal.status);
		return true;
	}

	piece->whole = io;
	piece->io.offset = io->offset + io->length - *left;
	piece->io.length = piece->buffer.iov_len;
	piece->io.iov = &piece->buffer;
	piece->io.iov_count = 1;
	piece->io.internal.device.channel = io->internal.device.channel;
	io->internal.device.bounce.pieces++;
	*left -= piece->io.length;
	if (*left)
		io_queue_add(&bounce->waiting, io);
	piece_start(piece);
	return true;
}

/* A piece that ends at once comes back here, and must not nest. */
static void start_pieces(struct bounce *bounce)
{
	if (bounce->starting)
		return;
	bounce->starting = true;
	while (bounce->waiting.first && start_next_piece(bounce))
		continue;
	bounce->starting = false;
}

static void bounce_submit(struct pvfs_io *io)
{
	struct bounce *bounce = &io->internal.device.channel->bounce;

	io->internal.status = 0;
	io->internal.device.bounce.left = io->length;
	io->internal.device.bounce.pieces = 0;
	io_queue_add(&bounce->waiting, io);
	start_pieces(bounce);
}

/*
 * A drive without scatter lists takes a command for each buffer that is not whole pages. With too
 * many, SPDK's driver never has enough commands, and retries for ever ahead of all other I/O.
 */
static bool too_ragged_for_a_drive(const struct pvfs_io *io)
{
	int ragged = 0;

	for (int i = 0; i < io->iov_count; i++)
		ragged += (((uintptr_t)io->iov[i].iov_base | io->iov[i].iov_len) & (PAGE - 1)) != 0;
	return ragged > MAX_RAGGED_BUFFERS;
}

static inline bool needs_bounce(const struct pvfs_device *device, const struct pvfs_io *io)
{
	uintptr_t stray = io->must_copy;

	for (int i = 0; i < io->iov_count; i++)
		stray |= (io->iov[i].iov_len & (device->block_size - 1)) |
			 ((uintptr_t)io->iov[i].iov_base & (device->alignment - 1));
	return stray || (io->iov_count > MAX_RAGGED_BUFFERS && device->medium == MEDIUM_DRIVE &&
			 too_ragged_for_a_drive(io));
}

void bounce_or_send(struct pvfs_io *io)
{
	if (spdk_unlikely(needs_bounce(io->internal.device.channel->device, io)))
		bounce_submit(io);
	else
		command_submit(io);
}

void bounce_zero(struct pvfs_io *io)
{
	bounce_submit(io);
}

int bounce_open(struct bounce *bounce)
{
	*bounce = (struct bounce){ .buffers = spdk_get_io_channel(&buffer_pool) };
	return bounce->buffers ? 0 : -ENOMEM;
}

void bounce_close(struct bounce *bounce)
{
	for (struct bounce_piece *piece = bounce->free, *next; piece; piece = next) {
		next = piece->next_free;
		free(piece);
	}
	spdk_dma_free(bounce->own_buffer);
	spdk_put_io_channel(bounce->buffers);
}

/* One for each thread, since SPDK allows a thread only 64 ways to its pool. */
static int open_pool_channel(void *unused, void *channel)
{
	return spdk_iobuf_channel_init(channel, pool_user, 0, 0);
}

static void close_pool_channel(void *unused, void *channel)
{
	spdk_iobuf_channel_fini(channel);
}

int bounce_start(void)
{
	spdk_iobuf_get_opts(&buffer_pool, sizeof(buffer_pool));
	spdk_io_device_register(&buffer_pool, open_pool_channel, close_pool_channel,
				sizeof(struct spdk_iobuf_channel), "pvfs_buffers");
	return spdk_iobuf_register_module(pool_user);
}

void bounce_stop(void)
{
	spdk_io_device_unregister(&buffer_pool, NULL);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "bounce.h"

#include "command.h"
#include "io/split.h"
#include "spdk/likely.h"
#include "spdk/util.h"

#define PAGE 4096
#define MAX_RAGGED_BUFFERS 32

struct bounce_piece {
	struct pvfs_io io;
	struct pvfs_io *whole;
	struct buffer buffer;
	struct iovec iov;
	struct bounce_piece *next_free;
};

/* NULL if the piece must wait for one that is under way. With none under way, memory is out. */
static struct bounce_piece *piece_get(struct bounce *bounce, uint64_t length)
{
	if (!bounce->free)
		bounce->free = calloc(1, sizeof(*bounce->free));

	struct bounce_piece *piece = bounce->free;

	if (!piece || !buffer_take(&bounce->buffers, &piece->buffer, length))
		return NULL;
	bounce->free = piece->next_free;
	piece->iov = (struct iovec){ piece->buffer.bytes, length };
	return piece;
}

static void piece_put(struct bounce *bounce, struct bounce_piece *piece)
{
	buffer_put(&bounce->buffers, &piece->buffer);
	piece->next_free = bounce->free;
	bounce->free = piece;
}

static void piece_copy(const struct bounce_piece *piece)
{
	io_copy(piece->whole, piece->io.offset, piece->buffer.bytes, piece->io.length);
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
		if (channel->device->is_null)
			memset(piece->buffer.bytes, 0, io->length);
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
	/* Also the size of each Write Zeroes: drives limit that, and SPDK 26.01 does not ask them.
	 */
	uint64_t most = BUFFER_MAX_BYTES;
	struct bounce_piece *piece =
		io->internal.status ? NULL : piece_get(bounce, spdk_min(*left, most));

	if (!piece && !io->internal.status && bounce->buffers.bytes)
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
	piece->io.length = piece->iov.iov_len;
	piece->io.iov = &piece->iov;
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
	uintptr_t stray = io->must_copy | device->copies_all;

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
	*bounce = (struct bounce){ 0 };
	return buffer_share_open(&bounce->buffers);
}

void bounce_close(struct bounce *bounce)
{
	for (struct bounce_piece *piece = bounce->free, *next; piece; piece = next) {
		next = piece->next_free;
		free(piece);
	}
	buffer_share_close(&bounce->buffers);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "bounce.h"

#include "device.h"
#include "spdk/env.h"
#include "spdk/util.h"

#define BUFFER_BYTES (UINT64_C(128) << 10)
#define BUFFER_ALIGNMENT 4096

/* Copies between the buffer and the request, where the piece lies in it. */
static void copy_piece(const struct bounce *bounce)
{
	const struct pvfs_io *io = bounce->first;
	uint8_t *buffer = bounce->buffer.iov_base;
	uint64_t skip = bounce->progress, left = bounce->piece.length;

	for (const struct iovec *iov = io->iov; left; iov++) {
		if (skip >= iov->iov_len) {
			skip -= iov->iov_len;
			continue;
		}

		uint8_t *theirs = (uint8_t *)iov->iov_base + skip;
		size_t size = spdk_min(iov->iov_len - skip, left);

		if (io->op == PVFS_OP_READ)
			memcpy(theirs, buffer, size);
		else
			memcpy(buffer, theirs, size);
		buffer += size;
		left -= size;
		skip = 0;
	}
}

static void piece_done(struct pvfs_io *piece, int status);

static void start_piece(void *context)
{
	struct bounce *bounce = context;
	const struct pvfs_io *io = bounce->first;

	bounce->buffer.iov_len = spdk_min(io->length - bounce->progress, BUFFER_BYTES);
	bounce->piece = (struct pvfs_io){
		.done = piece_done,
		.op = io->op,
		.offset = io->offset + bounce->progress,
		.length = bounce->buffer.iov_len,
		.iov = &bounce->buffer,
		.iov_count = 1,
	};
	if (io->op == PVFS_OP_WRITE)
		copy_piece(bounce);
	device_submit(io->internal.channel, &bounce->piece);
}

static void piece_done(struct pvfs_io *piece, int status)
{
	struct bounce *bounce = SPDK_CONTAINEROF(piece, struct bounce, piece);
	struct pvfs_io *io = bounce->first;

	if (!status && io->op == PVFS_OP_READ)
		copy_piece(bounce);
	bounce->progress += piece->length;

	bool finished = status || bounce->progress == io->length;

	if (finished) {
		bounce->first = io->internal.next;
		bounce->progress = 0;
	}
	/* By message, so that pieces which fail at once do not recurse. */
	if (bounce->first)
		spdk_thread_send_msg(spdk_get_thread(), start_piece, bounce);
	if (finished)
		io->done(io, status);
}

void bounce_submit(struct bounce *bounce, struct pvfs_io *io)
{
	if (!bounce->buffer.iov_base)
		bounce->buffer.iov_base = spdk_dma_zmalloc(BUFFER_BYTES, BUFFER_ALIGNMENT, NULL);
	if (!bounce->buffer.iov_base) {
		io->done(io, -ENOMEM);
		return;
	}

	io->internal.next = NULL;
	if (bounce->first) {
		bounce->last->internal.next = io;
		bounce->last = io;
	} else {
		bounce->first = bounce->last = io;
		start_piece(bounce);
	}
}

void bounce_destroy(struct bounce *bounce)
{
	spdk_dma_free(bounce->buffer.iov_base);
}

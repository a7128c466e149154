/* SPDX-License-Identifier: BSD-3-Clause */
#include "split.h"

#include "spdk/util.h"

#define PARTS_AT_ONCE 32

struct split {
	struct layer_channel *channel;
	struct pvfs_io *whole;
	io_part_length *part_length;
	uint64_t started; /* bytes */
	unsigned int under_way;
	int status;
	bool is_starting;
};

/* The buffer that holds the byte at `offset`, and how far into it that is. */
static const struct iovec *buffer_at(const struct pvfs_io *io, uint64_t offset, uint64_t *skip)
{
	const struct iovec *iov = io->iov;

	for (*skip = offset - io->offset; *skip >= iov->iov_len; iov++)
		*skip -= iov->iov_len;
	return iov;
}

void io_copy(const struct pvfs_io *io, uint64_t offset, void *buffer, uint64_t length)
{
	uint8_t *ours = buffer;
	uint64_t skip;

	for (const struct iovec *iov = buffer_at(io, offset, &skip); length; iov++, skip = 0) {
		uint8_t *theirs = (uint8_t *)iov->iov_base + skip;
		size_t size = spdk_min(iov->iov_len - skip, length);

		if (io->op == PVFS_OP_READ)
			memcpy(theirs, ours, size);
		else
			memcpy(ours, theirs, size);
		ours += size;
		length -= size;
	}
}

struct io_part *io_part_new(struct pvfs_io *whole, uint64_t offset, uint64_t length)
{
	const struct iovec *first = NULL;
	uint64_t skip = 0, last_byte = 0;
	size_t count = 0;

	if (whole->op <= PVFS_OP_WRITE) {
		first = buffer_at(whole, offset, &skip);
		count = (size_t)(buffer_at(whole, offset + length - 1, &last_byte) - first) + 1;
	}

	struct io_part *part = malloc(sizeof(*part) + count * sizeof(*first));

	if (!part)
		return NULL;
	part->whole = whole;
	part->io = (struct pvfs_io){ .op = whole->op,
				     .must_copy = whole->must_copy,
				     .offset = offset,
				     .length = length,
				     .iov = part->iov,
				     .iov_count = (int)count };
	if (count) {
		memcpy(part->iov, first, count * sizeof(*first));
		part->iov[count - 1].iov_len = last_byte + 1;
		part->iov[0].iov_base = (uint8_t *)first->iov_base + skip;
		part->iov[0].iov_len -= skip;
	}
	return part;
}

void io_part_end(struct io_part *part)
{
	io_add_overhead(part->whole, &part->io);
	free(part);
}

static void start_parts(struct split *split);

static void part_done(struct pvfs_io *io, int status)
{
	struct split *split = io_part_of(io)->context;

	/* The whole has paid for one request already, and what never reached the drive is free. */
	io->internal.overhead.requests +=
		io->offset != split->whole->offset && !io->internal.overhead.hides_drive;
	io_part_end(io_part_of(io));
	split->under_way--;
	if (!split->status)
		split->status = status;
	start_parts(split);
}

static void start_next_part(struct split *split)
{
	struct pvfs_io *whole = split->whole;
	uint64_t offset = whole->offset + split->started;
	uint64_t length =
		split->part_length(split->channel, whole, offset, whole->length - split->started);
	struct io_part *part = io_part_new(whole, offset, length);

	if (!part) {
		split->status = -ENOMEM;
		return;
	}
	part->context = split;
	part->io.done = part_done;
	split->started += length;
	split->under_way++;
	layer_submit(split->channel, &part->io);
}

/* A part that ends at once comes back here, and must not nest. */
static void start_parts(struct split *split)
{
	struct pvfs_io *whole = split->whole;

	if (split->is_starting)
		return;
	split->is_starting = true;
	while (!split->status && split->started < whole->length && split->under_way < PARTS_AT_ONCE)
		start_next_part(split);
	split->is_starting = false;
	if (split->under_way)
		return;

	int status = split->status;

	free(split);
	whole->done(whole, status);
}

void io_split(struct layer_channel *channel, struct pvfs_io *whole, io_part_length *part_length)
{
	struct split *split = malloc(sizeof(*split));

	if (!split) {
		whole->done(whole, -ENOMEM);
		return;
	}
	*split = (struct split){ .channel = channel, .whole = whole, .part_length = part_length };
	start_parts(split);
}

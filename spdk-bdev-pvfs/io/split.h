/* SPDX-License-Identifier: BSD-3-Clause */
/* Cutting a request into parts that are requests themselves. All is for the request's thread. */
#pragma once

#include "layer.h"

struct io_part {
	struct pvfs_io io;
	struct pvfs_io *whole;
	void *context; /* the caller's */
	struct iovec iov[];
};

/* Has all but `done`, for a range within the whole. NULL if memory is out. */
struct io_part *io_part_new(struct pvfs_io *whole, uint64_t offset, uint64_t length);

static inline struct io_part *io_part_of(struct pvfs_io *io)
{
	return (struct io_part *)io;
}

/* Adds what one request has cost beyond itself to the overhead of the one that caused it. */
static inline void io_add_overhead(struct pvfs_io *whole, const struct pvfs_io *part)
{
	whole->internal.overhead.requests += part->internal.overhead.requests;
	whole->internal.overhead.bytes += part->internal.overhead.bytes;
	whole->internal.overhead.hides_drive |= part->internal.overhead.hides_drive;
}

/* Does that, and frees the part. */
void io_part_end(struct io_part *part);

/* How much of what is `left` of the request, from `offset` on, the next part takes. */
typedef uint64_t io_part_length(struct layer_channel *channel, const struct pvfs_io *whole,
				uint64_t offset, uint64_t left);

/* Submits the parts to the channel, several at a time, and completes the request after them. */
void io_split(struct layer_channel *channel, struct pvfs_io *whole, io_part_length *part_length);

/* Copies between a buffer and `length` bytes of a read or write, from `offset` on. */
void io_copy(const struct pvfs_io *io, uint64_t offset, void *buffer, uint64_t length);

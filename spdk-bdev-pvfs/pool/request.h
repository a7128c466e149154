/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A request to a pool's volume, between its own thread (io.c) and the application thread.
 *
 * Reads, and writes to blocks that the volume may overwrite, never leave their thread. Whatever
 * changes a map goes to the application thread and back. It says in `step` what is to happen next.
 */
#pragma once

#include "state.h"

enum request_step {
	/* For the application thread. */
	STEP_CLAIM,   /* find a place for a write within one cluster */
	STEP_WRITTEN, /* it has been written there, or has failed */
	STEP_CLEAR,   /* make a range within one leaf, or part of one block, read as zeros */
	/* For its own thread. */
	STEP_WRITE,
	STEP_FILL_BLOCK,  /* write the whole block, with the old data around the new */
	STEP_WRITE_ZEROS, /* the map cannot say that the range is zeros */
	STEP_COMPLETE,
};

/* The right to write blocks of one cluster to a place, until that is in the map. */
struct claim {
	struct pool_disk *disk;
	uint64_t cluster, place;
	unsigned int users;
	bool is_exclusive;	 /* its one user fills a block */
	bool holds_place;	 /* which is new, and which no map refers to yet */
	struct io_queue waiting; /* for it to end */
	LIST_ENTRY(claim) link;
};

/* One thread's way to a volume. */
struct disk_channel {
	struct layer_channel channel;
	struct layer_channel for_zeros; /* where a discard or a zeroing is a write */
	struct pool_disk *disk;
	struct pool_channel *pool;
	struct spdk_io_channel *pool_handle;
	LIST_ENTRY(disk_channel) link;
	unsigned int writes; /* in the device */
	uint32_t device_block;
	bool always_claims; /* its sectors are smaller than the device's */
};

static inline void request_reply(struct pvfs_io *io, enum request_step step, int status)
{
	io->internal.pool.step = step;
	io->internal.status = status;
	mailbox_post(&io->internal.pool.channel->pool->replies, io);
}

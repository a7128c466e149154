/* SPDX-License-Identifier: BSD-3-Clause */
/* Lists of requests, chained by `internal.next`, and passing them between threads without a lock.
 */
#pragma once

#include <stdatomic.h>

#include "pvfs/io.h"
#include "spdk/thread.h"

/* For one thread. Zeros make an empty one. */
struct io_queue {
	struct pvfs_io *first, *last;
};

static inline void io_queue_add(struct io_queue *queue, struct pvfs_io *io)
{
	io->internal.next = NULL;
	*(queue->first ? &queue->last->internal.next : &queue->first) = io;
	queue->last = io;
}

/* The oldest, or NULL. */
static inline struct pvfs_io *io_queue_take(struct io_queue *queue)
{
	struct pvfs_io *io = queue->first;

	if (io)
		queue->first = io->internal.next;
	return io;
}

static inline struct io_queue io_queue_take_all(struct io_queue *queue)
{
	struct io_queue all = *queue;

	queue->first = NULL;
	return all;
}

typedef _Atomic(struct pvfs_io *) io_stack;

/* Returns whether the stack was empty. */
bool io_stack_push(io_stack *stack, struct pvfs_io *io);

/* Takes all, oldest first. */
struct pvfs_io *io_stack_take(io_stack *stack);

/* One message carries many requests: SPDK aborts when a thread's queue of messages is full. */
struct mailbox {
	io_stack posted;
	struct spdk_thread *thread;
	void (*receive)(struct pvfs_io *io); /* on that thread */
	struct io_queue backlog;
};

void mailbox_post(struct mailbox *mailbox, struct pvfs_io *io);

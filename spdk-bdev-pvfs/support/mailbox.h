/* SPDX-License-Identifier: BSD-3-Clause */
/* Passing requests between threads, without a lock. They are chained by `internal.next`. */
#pragma once

#include <stdatomic.h>

#include "pvfs/io.h"
#include "spdk/thread.h"

typedef _Atomic(struct pvfs_io *) io_stack;

/* Returns whether the stack was empty. */
bool io_stack_push(io_stack *stack, struct pvfs_io *io);

/* Takes all, oldest first. */
struct pvfs_io *io_stack_take(io_stack *stack);

/* One message carries all that waits: SPDK aborts when a thread's queue of messages is full. */
struct mailbox {
	io_stack waiting;
	struct spdk_thread *thread;
	void (*receive)(struct pvfs_io *io); /* on that thread */
};

void mailbox_post(struct mailbox *mailbox, struct pvfs_io *io);

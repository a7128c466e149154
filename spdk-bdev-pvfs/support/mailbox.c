/* SPDX-License-Identifier: BSD-3-Clause */
#include "mailbox.h"

#include "pvfs/thread.h"

bool io_stack_push(io_stack *stack, struct pvfs_io *io)
{
	struct pvfs_io *top = *stack;

	do
		io->internal.next = top;
	while (!atomic_compare_exchange_weak(stack, &top, io));
	return !top;
}

struct pvfs_io *io_stack_take(io_stack *stack)
{
	struct pvfs_io *oldest = NULL;

	for (struct pvfs_io *io = atomic_exchange(stack, NULL), *older; io; io = older) {
		older = io->internal.next;
		io->internal.next = oldest;
		oldest = io;
	}
	return oldest;
}

static void deliver(void *context)
{
	struct mailbox *mailbox = context;
	void (*receive)(struct pvfs_io *) = mailbox->receive;

	for (struct pvfs_io *io = io_stack_take(&mailbox->waiting), *next; io; io = next) {
		next = io->internal.next;
		receive(io);
	}
}

void mailbox_post(struct mailbox *mailbox, struct pvfs_io *io)
{
	if (io_stack_push(&mailbox->waiting, io))
		pvfs_thread_send(mailbox->thread, deliver, mailbox);
}

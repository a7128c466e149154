/* SPDX-License-Identifier: BSD-3-Clause */
#include "mailbox.h"

#include "pvfs/thread.h"

/* Then the thread's other work has a turn. */
#define REQUESTS_PER_TURN 64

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

/* The mailbox may be freed once its last request is received. */
static void deliver_backlog(void *context)
{
	struct mailbox *mailbox = context;
	void (*receive)(struct pvfs_io *) = mailbox->receive;
	struct io_queue turn = { 0 };

	for (int i = 0; i < REQUESTS_PER_TURN && mailbox->backlog.first; i++)
		io_queue_add(&turn, io_queue_take(&mailbox->backlog));
	if (mailbox->backlog.first)
		spdk_thread_send_msg(mailbox->thread, deliver_backlog, mailbox);
	for (struct pvfs_io *io; (io = io_queue_take(&turn));)
		receive(io);
}

static void deliver(void *context)
{
	struct mailbox *mailbox = context;
	bool turn_is_due = mailbox->backlog.first;

	for (struct pvfs_io *io = io_stack_take(&mailbox->posted), *next; io; io = next) {
		next = io->internal.next;
		io_queue_add(&mailbox->backlog, io);
	}
	if (!turn_is_due)
		deliver_backlog(mailbox);
}

void mailbox_post(struct mailbox *mailbox, struct pvfs_io *io)
{
	if (io_stack_push(&mailbox->posted, io))
		pvfs_thread_send(mailbox->thread, deliver, mailbox);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "flush.h"

#include "command.h"

static void flush_done(struct pvfs_io *flush, int status);

static void start_flush(struct pvfs_device_channel *channel)
{
	channel->flushing = channel->next_flushing;
	channel->next_flushing = NULL;
	channel->flush = (struct pvfs_io){ .op = PVFS_OP_FLUSH,
					   .done = flush_done,
					   .internal.device.channel = channel };
	command_submit(&channel->flush);
}

static void flush_done(struct pvfs_io *flush, int status)
{
	struct pvfs_device_channel *channel = flush->internal.device.channel;
	struct pvfs_io *io = channel->flushing;

	channel->flushing = NULL;
	channel->has_flushed |= status == 0;
	if (status == 0 && channel->device->lease)
		channel->flushed_turn = channel->device->lease->turn;
	if (channel->next_flushing)
		start_flush(channel);
	for (struct pvfs_io *next; io; io = next) {
		next = io->internal.next;
		io->done(io, status);
	}
}

void flush_submit(struct pvfs_io *io)
{
	struct pvfs_device_channel *channel = io->internal.device.channel;

	io->internal.next = channel->next_flushing;
	channel->next_flushing = io;
	if (!channel->flushing)
		start_flush(channel);
}

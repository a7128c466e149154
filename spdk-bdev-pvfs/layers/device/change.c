/* SPDX-License-Identifier: BSD-3-Clause */
#include "change.h"

#include "bounce.h"
#include "command.h"
#include "flush.h"

/* Each takes a reset of the drive. Remote storage is waited for without a limit. */
#define MAX_ATTEMPTS 8

static void change_begin(struct pvfs_io *io);

static unsigned int interruptions_of(const struct pvfs_device_channel *channel)
{
	return channel->interruptions + channel->device->resets;
}

static void change_complete(struct pvfs_io *io, int status)
{
	io->done = io->internal.device.change.done;
	io->done(io, status);
}

/*
 * A reset may have emptied the cache between the change and its flush. It cannot pass unseen: all
 * that time, the channel has had a command in the drive.
 */
static void change_flushed(struct pvfs_io *io, int status)
{
	const struct pvfs_device_channel *channel = io->internal.device.channel;

	if (status || io->internal.device.change.interruptions == interruptions_of(channel))
		change_complete(io, status);
	else if (!channel->device->lease && ++io->internal.device.change.attempts == MAX_ATTEMPTS)
		change_complete(io, -EIO);
	else
		change_begin(io);
}

static void change_made(struct pvfs_io *io, int status)
{
	if (status || !io->internal.device.channel->device->has_volatile_cache) {
		change_complete(io, status);
		return;
	}
	io->done = change_flushed;
	flush_submit(io);
}

static void change_begin(struct pvfs_io *io)
{
	const struct pvfs_device_channel *channel = io->internal.device.channel;

	io->internal.device.change.interruptions = interruptions_of(channel);
	io->done = change_made;
	if (io->op == PVFS_OP_WRITE)
		bounce_or_send(io);
	else if (channel->device->pci.present)
		bounce_zero(io);
	else
		command_submit(io);
}

void change_submit(struct pvfs_io *io)
{
	io->internal.device.change.done = io->done;
	io->internal.device.change.attempts = 0;
	change_begin(io);
}

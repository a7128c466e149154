/* SPDX-License-Identifier: BSD-3-Clause */
#include "io.h"

#include "ranks.h"
#include "spdk/likely.h"
#include "support/clock.h"

#define HELD_POLL_US 200

const char *pvfs_op_name(enum pvfs_op op)
{
	static const char *const names[PVFS_OP_COUNT] = {
		[PVFS_OP_READ] = "read",
		[PVFS_OP_WRITE] = "write",
		[PVFS_OP_FLUSH] = "flush",
		[PVFS_OP_DISCARD] = "discard",
		[PVFS_OP_WRITE_ZEROES] = "write_zeroes",
	};

	return names[op];
}

static inline int check(const struct pvfs_volume_info *info, const struct pvfs_io *io)
{
	uint64_t size = info->size;

	if (io->length == 0 || ((io->offset | io->length) & (info->block_size - 1)))
		return -EINVAL;
	if (io->offset > size || io->length > size - io->offset)
		return -ERANGE;
	if (info->read_only && io->op != PVFS_OP_READ)
		return -EROFS;
	if (io->op == PVFS_OP_DISCARD && !info->can_discard)
		return -ENOTSUP;
	return 0;
}

static int release_held(void *channel)
{
	struct volume_channel *ours = channel;

	if (*ours->is_held)
		return SPDK_POLLER_IDLE;

	struct io_queue held = io_queue_take_all(&ours->held);

	spdk_poller_unregister(&ours->timer);
	for (struct pvfs_io *io; (io = io_queue_take(&held));)
		ranks_submit(ours->dispatch, io);
	return SPDK_POLLER_BUSY;
}

static void hold(struct volume_channel *ours, struct pvfs_io *io)
{
	if (!ours->timer)
		ours->timer = SPDK_POLLER_REGISTER(release_held, ours, HELD_POLL_US);
	if (ours->timer)
		io_queue_add(&ours->held, io);
	else
		ranks_submit(ours->dispatch, io);
}

void pvfs_submit(struct spdk_io_channel *channel, struct pvfs_io *io)
{
	struct volume_channel *ours = spdk_io_channel_get_ctx(channel);
	const struct pvfs_volume_info *info = &ours->volume->info;
	int rc = io->op == PVFS_OP_FLUSH ? 0 : check(info, io);

	if (spdk_unlikely(rc || (io->op == PVFS_OP_FLUSH && info->read_only)))
		dispatch_answer(ours->dispatch, io, rc);
	else if (io->op != PVFS_OP_READ && ours->is_held && spdk_unlikely(*ours->is_held) &&
		 io->op != PVFS_OP_FLUSH)
		hold(ours, io);
	else
		ranks_submit(ours->dispatch, io);
}

static struct dispatch_channel *dispatch_of(struct spdk_io_channel *channel)
{
	return ((struct volume_channel *)spdk_io_channel_get_ctx(channel))->dispatch;
}

struct pvfs_thread_counters *pvfs_thread_counters(struct spdk_io_channel *channel)
{
	return dispatch_of(channel)->counters;
}

bool pvfs_has_uncommitted(struct spdk_io_channel *channel)
{
	struct layer_channel *below = dispatch_of(channel)->below;

	return below->has_uncommitted && below->has_uncommitted(below);
}

void pvfs_hurry(struct spdk_io_channel *channel)
{
	struct sched_queue *queue = dispatch_of(channel)->queue;

	ranks_hurry(flow_channel_of(queue)->rank_lane);
	sched_hurry(queue, clock_now_ns());
}

bool pvfs_owes(struct spdk_io_channel *channel)
{
	return sched_owes(dispatch_of(channel)->queue, clock_now_ns());
}

int volume_channel_create(void *io_device, void *channel)
{
	struct pvfs_volume *volume = io_device;
	struct layer_channel *opened =
		volume->dispatcher.layer.open_channel(&volume->dispatcher.layer);

	if (!opened)
		return -ENOMEM;
	volume->channels++;
	*(struct volume_channel *)channel =
		(struct volume_channel){ .volume = volume,
					 .dispatch = dispatch_channel_of(opened),
					 .is_held = volume->is_held };
	return 0;
}

void volume_channel_destroy(void *io_device, void *channel)
{
	struct layer_channel *opened = &((struct volume_channel *)channel)->dispatch->layer;

	opened->close(opened);
	((struct pvfs_volume *)io_device)->channels--;
}

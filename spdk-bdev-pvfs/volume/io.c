/* SPDX-License-Identifier: BSD-3-Clause */
/* The one way into a volume, for guests and for the bdev API alike. */
#include "counters.h"
#include "dispatch/dispatch.h"
#include "dispatch/drive.h"
#include "spdk/likely.h"
#include "volume.h"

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

void pvfs_submit(struct spdk_io_channel *channel, struct pvfs_io *io)
{
	struct volume_channel *ours = spdk_io_channel_get_ctx(channel);
	const struct pvfs_volume_info *info = &ours->volume->info;
	int rc = io->op == PVFS_OP_FLUSH ? 0 : check(info, io);

	if (spdk_unlikely(rc || (io->op == PVFS_OP_FLUSH && info->read_only)))
		dispatch_answer(ours, io, rc);
	else
		dispatch_submit(ours, io);
}

struct pvfs_thread_counters *pvfs_thread_counters(struct spdk_io_channel *channel)
{
	return ((struct volume_channel *)spdk_io_channel_get_ctx(channel))->counters;
}

static int open_storage(struct volume_channel *ours)
{
	if (!ours->volume->disk)
		return device_channel_open(&ours->device, &ours->volume->device);
	ours->pool = spdk_get_io_channel(ours->volume->disk->pool);
	return ours->pool ? 0 : -ENOMEM;
}

int volume_channel_create(void *volume, void *channel)
{
	struct volume_channel *ours = channel;

	ours->volume = volume;
	ours->flow = spdk_get_io_channel(ours->volume->flow);
	if (!ours->flow)
		return -ENOMEM;
	ours->queue = &((struct flow_channel *)spdk_io_channel_get_ctx(ours->flow))->queue;

	const struct sched_lane *lane = ours->queue->lane;

	ours->counters = counters_of_seat(ours->volume->info.counters,
					  (unsigned int)(lane->seat - lane->device->seats));

	int rc = ours->counters ? open_storage(ours) : -ENOMEM;

	if (rc)
		spdk_put_io_channel(ours->flow);
	return rc;
}

void volume_channel_destroy(void *volume, void *channel)
{
	struct volume_channel *ours = channel;

	spdk_put_io_channel(ours->flow);
	if (ours->pool)
		spdk_put_io_channel(ours->pool);
	else
		device_channel_close(&ours->device);
}

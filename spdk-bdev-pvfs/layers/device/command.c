/* SPDX-License-Identifier: BSD-3-Clause */
#include "command.h"

#include "file.h"
#include "pvfs/waits.h"
#include "spdk/bdev_private.h"
#include "spdk/env.h"
#include "spdk/likely.h"
#include "spdk/nvme_spec.h"

/* For a command that an NVMe drive has answered with an error. */
#define NVME_RETRIES 4
#define RETRY_AFTER_US 200000

/*
 * A reset fails every command that the drive had, and any sent meanwhile. This leaves room for
 * several resets, each after a time-out of 30 s.
 */
#define RESET_PATIENCE_S 120

static void submit_to_base(void *context);

static int retry_failed(void *context)
{
	struct pvfs_device_channel *channel = context;

	spdk_poller_unregister(&channel->retry_timer);
	for (struct pvfs_io *io = io_stack_take(&channel->failed), *next; io; io = next) {
		next = io->internal.next;
		/*
		 * While it waited here, it was not in the drive to be failed by a reset. We are
		 * always told of a remote one's resets, and then only its flush casts doubt on
		 * others.
		 */
		channel->interruptions +=
			channel->device->lease ? io->op == PVFS_OP_FLUSH : io->op != PVFS_OP_READ;
		if (channel->device->is_given_up)
			io->done(io, -EIO);
		else
			submit_to_base(io);
	}
	return SPDK_POLLER_BUSY;
}

/* Whether the request found no way to an NVMe drive, as against being failed by it. */
static bool went_unanswered(const struct spdk_bdev_io *base_io)
{
	uint32_t unused;
	int type, code;

	spdk_bdev_io_get_nvme_status(base_io, &unused, &type, &code);
	return !bdev_io_has_nvme_status(base_io) || type == SPDK_NVME_SCT_PATH ||
	       (type == SPDK_NVME_SCT_GENERIC && (code == SPDK_NVME_SC_ABORTED_SQ_DELETION ||
						  code == SPDK_NVME_SC_ABORTED_BY_REQUEST ||
						  code == SPDK_NVME_SC_NAMESPACE_NOT_READY));
}

/* Whether the drive lacks the command, or that size of it. */
static bool was_refused(const struct spdk_bdev_io *base_io)
{
	uint32_t unused;
	int type, code;

	spdk_bdev_io_get_nvme_status(base_io, &unused, &type, &code);
	return type == SPDK_NVME_SCT_GENERIC &&
	       (code == SPDK_NVME_SC_INVALID_OPCODE || code == SPDK_NVME_SC_INVALID_FIELD);
}

static bool remote_deserves_retry(struct pvfs_io *io, const struct spdk_bdev_io *base_io)
{
	const struct pvfs_device *device = io->internal.device.channel->device;

	if (device->lease->state != LEASE_HELD)
		return false;
	if (device->is_nvme && !device->lease->gone && went_unanswered(base_io))
		return true;
	return io->internal.device.retries++ < NVME_RETRIES;
}

static bool local_deserves_retry(struct pvfs_io *io, const struct spdk_bdev_io *base_io)
{
	struct pvfs_device_channel *channel = io->internal.device.channel;
	uint64_t now = spdk_get_ticks();

	if (!channel->device->is_nvme || channel->device->removed || channel->device->is_given_up)
		return false;
	if (!went_unanswered(base_io))
		return !was_refused(base_io) && io->internal.device.retries++ < NVME_RETRIES;

	channel->interruptions++;
	/* A drive that stays dead is waited for once, and not by each request in turn. */
	if (!channel->unanswered_since)
		channel->unanswered_since = now;
	if (!io->internal.device.waits_for_reset)
		io->internal.device.give_up_tick =
			channel->unanswered_since + RESET_PATIENCE_S * spdk_get_ticks_hz();
	io->internal.device.waits_for_reset = true;
	return now < io->internal.device.give_up_tick;
}

static bool retry_later(struct pvfs_io *io)
{
	struct pvfs_device_channel *channel = io->internal.device.channel;

	if (!channel->retry_timer)
		channel->retry_timer = SPDK_POLLER_REGISTER(retry_failed, channel, RETRY_AFTER_US);
	if (channel->retry_timer)
		io_stack_push(&channel->failed, io);
	return channel->retry_timer;
}

/* A reservation stops only writes, so an ousted host could read what the next one has written. */
static bool may_be_foreign(const struct pvfs_io *io, const struct lease *lease)
{
	uint64_t until = lease->sure_until_tick;

	return io->op == PVFS_OP_READ && until && spdk_get_ticks() > until;
}

/* SPDK does not pass on why a write to a file has failed. */
static int cause_of_failure(const struct pvfs_io *io)
{
	struct file_worker *file = io->internal.device.channel->device->file;

	return file && io->op != PVFS_OP_READ && file_worker_look_if_full(file) ? -EDQUOT : -EIO;
}

static void base_done(struct spdk_bdev_io *base_io, bool success, void *context)
{
	struct pvfs_io *io = context;
	struct pvfs_device_channel *channel = io->internal.device.channel;
	const struct lease *lease = channel->device->lease;
	bool again = false;

	--*channel->in_base;
	pvfs_waits.steps++;
	if (io->op != PVFS_OP_READ && channel->device->file)
		file_worker_note_change(channel->device->file);
	if (spdk_unlikely(channel->unanswered_since) && (success || !went_unanswered(base_io)))
		channel->unanswered_since = 0;
	if (spdk_unlikely(!success)) {
		channel->refuses_write_zeroes |=
			io->op == PVFS_OP_WRITE_ZEROES && was_refused(base_io);
		again = lease ? remote_deserves_retry(io, base_io) :
				local_deserves_retry(io, base_io);
	} else if (spdk_unlikely(lease != NULL) && may_be_foreign(io, lease)) {
		success = false;
		again = lease->state == LEASE_HELD && !lease->gone;
	}
	spdk_bdev_free_io(base_io);
	if (!again || !retry_later(io))
		io->done(io, success ? 0 : cause_of_failure(io));
}

static inline int start_on_base(struct pvfs_io *io)
{
	const struct pvfs_device *device = io->internal.device.channel->device;
	struct spdk_io_channel *base = io->internal.device.channel->base;
	uint64_t first = io->offset >> device->block_shift;
	uint64_t blocks = io->length >> device->block_shift;

	switch (io->op) {
	case PVFS_OP_READ:
		return spdk_bdev_readv_blocks(device->desc, base, io->iov, io->iov_count, first,
					      blocks, base_done, io);
	case PVFS_OP_WRITE:
		return spdk_bdev_writev_blocks(device->desc, base, io->iov, io->iov_count, first,
					       blocks, base_done, io);
	case PVFS_OP_FLUSH:
		return spdk_bdev_flush_blocks(device->desc, base, 0, device->bdev->blockcnt,
					      base_done, io);
	case PVFS_OP_DISCARD:
		return spdk_bdev_unmap_blocks(device->desc, base, first, blocks, base_done, io);
	case PVFS_OP_WRITE_ZEROES:
		return spdk_bdev_write_zeroes_blocks(device->desc, base, first, blocks, base_done,
						     io);
	default:
		return -EINVAL;
	}
}

static void submit_to_base(void *context)
{
	struct pvfs_io *io = context;
	const struct pvfs_device_channel *channel = io->internal.device.channel;
	int rc = start_on_base(io);

	*channel->in_base += rc == 0;
	pvfs_waits.steps++;
	if (spdk_unlikely(rc == -ENOMEM)) {
		io->internal.device.wait = (struct spdk_bdev_io_wait_entry){
			.bdev = channel->device->bdev,
			.cb_fn = submit_to_base,
			.cb_arg = io,
		};
		rc = spdk_bdev_queue_io_wait(channel->device->bdev, channel->base,
					     &io->internal.device.wait);
	}
	if (spdk_unlikely(rc))
		io->done(io, rc);
}

void command_submit(struct pvfs_io *io)
{
	const struct lease *lease = io->internal.device.channel->device->lease;

	io->internal.device.retries = 0;
	io->internal.device.waits_for_reset = false;
	if (spdk_unlikely(lease != NULL) && lease->state != LEASE_HELD)
		io->done(io, -EPERM);
	else
		submit_to_base(io);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "device.h"

#include "file.h"
#include "spdk/env.h"
#include "spdk/likely.h"
#include "spdk/nvme_spec.h"
#include "spdk/string.h"
#include "spdk/util.h"
#include "support/fiber.h"

#define NVME_PAGE 4096
#define NVME_ALIGNMENT 4
#define MAX_RAGGED_BUFFERS 32

/* The reset that follows a time-out fails every command that the drive had, and any sent meanwhile.
 */
#define NVME_RETRIES 4
#define NVME_RETRY_AFTER_US 200000

static void submit_to_base(void *context);

static int retry_failed(void *context)
{
	struct pvfs_device_channel *channel = context;

	spdk_poller_unregister(&channel->retry_timer);
	for (struct pvfs_io *io = io_stack_take(&channel->failed), *next; io; io = next) {
		next = io->internal.next;
		submit_to_base(io);
	}
	return SPDK_POLLER_BUSY;
}

/* Whether the request found no way to a remote drive, as against being failed by it. */
static bool link_is_down(const struct spdk_bdev_io *base_io)
{
	uint32_t unused;
	int type, code;

	spdk_bdev_io_get_nvme_status(base_io, &unused, &type, &code);
	return base_io->internal.status != SPDK_BDEV_IO_STATUS_NVME_ERROR ||
	       type == SPDK_NVME_SCT_PATH ||
	       (type == SPDK_NVME_SCT_GENERIC && (code == SPDK_NVME_SC_ABORTED_SQ_DELETION ||
						  code == SPDK_NVME_SC_ABORTED_BY_REQUEST ||
						  code == SPDK_NVME_SC_NAMESPACE_NOT_READY));
}

static bool deserves_retry(struct pvfs_io *io, const struct spdk_bdev_io *base_io)
{
	const struct pvfs_device *device = io->internal.channel->device;

	if (device->lease ? device->lease->state != LEASE_HELD : !device->is_nvme)
		return false;
	if (device->lease && device->is_nvme && !device->lease->gone && link_is_down(base_io))
		return true;
	return io->internal.retries++ < NVME_RETRIES;
}

static bool retry_later(struct pvfs_io *io)
{
	struct pvfs_device_channel *channel = io->internal.channel;

	if (!channel->retry_timer)
		channel->retry_timer =
			SPDK_POLLER_REGISTER(retry_failed, channel, NVME_RETRY_AFTER_US);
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

static void base_done(struct spdk_bdev_io *base_io, bool success, void *context)
{
	struct pvfs_io *io = context;
	const struct lease *lease = io->internal.channel->device->lease;
	bool again = spdk_unlikely(!success) && deserves_retry(io, base_io);

	if (spdk_unlikely(lease != NULL) && success && may_be_foreign(io, lease)) {
		success = false;
		again = lease->state == LEASE_HELD && !lease->gone;
	}
	spdk_bdev_free_io(base_io);
	if (!again || !retry_later(io))
		io->done(io, success ? 0 : -EIO);
}

static inline int start_on_base(struct pvfs_io *io)
{
	const struct pvfs_device *device = io->internal.channel->device;
	struct spdk_io_channel *base = io->internal.channel->base;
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
	int rc = start_on_base(io);

	if (spdk_unlikely(rc == -ENOMEM)) {
		const struct pvfs_device_channel *channel = io->internal.channel;

		io->internal.wait = (struct spdk_bdev_io_wait_entry){
			.bdev = channel->device->bdev,
			.cb_fn = submit_to_base,
			.cb_arg = io,
		};
		rc = spdk_bdev_queue_io_wait(channel->device->bdev, channel->base,
					     &io->internal.wait);
	}
	if (spdk_unlikely(rc))
		io->done(io, rc);
}

static void file_done(struct pvfs_io *io)
{
	bool unsupported = io->internal.status == -EOPNOTSUPP;

	if (unsupported && io->op == PVFS_OP_WRITE_ZEROES)
		submit_to_base(io);
	else if (unsupported && io->op == PVFS_OP_DISCARD)
		io->done(io, 0); /* a discard is only a hint */
	else
		io->done(io, io->internal.status);
}

static void flush_done(struct pvfs_io *flush, int status);

static void start_flush(struct pvfs_device_channel *channel)
{
	channel->flushing = channel->next_flushing;
	channel->next_flushing = NULL;
	channel->flush = (struct pvfs_io){ .op = PVFS_OP_FLUSH,
					   .done = flush_done,
					   .internal.channel = channel };
	submit_to_base(&channel->flush);
}

static void flush_done(struct pvfs_io *flush, int status)
{
	struct pvfs_device_channel *channel = flush->internal.channel;
	struct pvfs_io *io = channel->flushing;

	channel->flushing = NULL;
	if (channel->next_flushing)
		start_flush(channel);
	for (struct pvfs_io *next; io; io = next) {
		next = io->internal.next;
		io->done(io, status);
	}
}

/* A flush that is under way may miss writes that ended since, so later ones share the next. */
static void flush_drive(struct pvfs_device_channel *channel, struct pvfs_io *io)
{
	io->internal.next = channel->next_flushing;
	channel->next_flushing = io;
	if (!channel->flushing)
		start_flush(channel);
}

/* Layers over memory still get flushes, because that is where tests inject errors. */
static bool flush_is_needless(const struct pvfs_device *device)
{
	return device->medium == MEDIUM_MEMORY &&
	       !(device->stacked &&
		 spdk_bdev_io_type_supported(device->bdev, SPDK_BDEV_IO_TYPE_FLUSH));
}

/*
 * A drive without scatter lists takes a command for each buffer that is not whole pages. With too
 * many, SPDK's driver never has enough commands, and retries for ever ahead of all other I/O.
 */
static bool too_ragged_for_a_drive(const struct pvfs_io *io)
{
	int ragged = 0;

	for (int i = 0; i < io->iov_count; i++)
		ragged += (((uintptr_t)io->iov[i].iov_base | io->iov[i].iov_len) &
			   (NVME_PAGE - 1)) != 0;
	return ragged > MAX_RAGGED_BUFFERS;
}

static inline bool needs_bounce(const struct pvfs_device *device, const struct pvfs_io *io)
{
	uintptr_t stray = 0;

	for (int i = 0; i < io->iov_count; i++)
		stray |= (io->iov[i].iov_len & (device->block_size - 1)) |
			 ((uintptr_t)io->iov[i].iov_base & (device->alignment - 1));
	return stray || (io->iov_count > MAX_RAGGED_BUFFERS && device->medium == MEDIUM_DRIVE &&
			 too_ragged_for_a_drive(io));
}

void device_submit(struct pvfs_device_channel *channel, struct pvfs_io *io)
{
	const struct pvfs_device *device = channel->device;

	io->internal.channel = channel;
	io->internal.retries = 0;
	if (spdk_unlikely(device->lease != NULL) && device->lease->state != LEASE_HELD) {
		io->done(io, -EPERM);
	} else if (spdk_likely(io->op == PVFS_OP_READ || io->op == PVFS_OP_WRITE)) {
		if (spdk_unlikely(needs_bounce(device, io)))
			bounce_submit(&channel->bounce, io);
		else
			submit_to_base(io);
	} else if (device->file && (io->op == PVFS_OP_FLUSH || !device->stacked)) {
		file_worker_submit(device->file, io);
	} else if (io->op != PVFS_OP_FLUSH) {
		submit_to_base(io);
	} else if (flush_is_needless(device)) {
		io->done(io, 0);
	} else {
		flush_drive(channel, io);
	}
}

struct awaited_io {
	struct pvfs_io io;
	struct waiter waiter;
};

static void wake_fiber(struct pvfs_io *io, int status)
{
	waiter_done(&SPDK_CONTAINEROF(io, struct awaited_io, io)->waiter, status);
}

int device_do(struct pvfs_device_channel *channel, enum pvfs_op op, uint64_t offset,
	      uint64_t length, void *buffer)
{
	struct iovec iov = { buffer, length };
	struct awaited_io awaited = {
		.io = { .done = wake_fiber,
			.op = op,
			.offset = offset,
			.length = length,
			.iov = &iov,
			.iov_count = 1 },
	};

	device_submit(channel, &awaited.io);
	return waiter_wait(&awaited.waiter);
}

int device_channel_open(struct pvfs_device_channel *channel, const struct pvfs_device *device)
{
	*channel = (struct pvfs_device_channel){
		.device = device,
		.base = spdk_bdev_get_io_channel(device->desc),
		.from_file = { .thread = spdk_get_thread(), .receive = file_done },
	};
	return channel->base ? 0 : -ENOMEM;
}

void device_channel_close(struct pvfs_device_channel *channel)
{
	bounce_destroy(&channel->bounce);
	spdk_put_io_channel(channel->base);
}

const char *device_flush_method(const struct pvfs_device *device)
{
	static const char *const names[] = {
		[MEDIUM_MEMORY] = "none",
		[MEDIUM_FILE] = "fdatasync",
		[MEDIUM_DRIVE] = "device",
	};

	return names[device->medium];
}

static int check_geometry(struct spdk_bdev *bdev, struct pvfs_error *error)
{
	uint32_t block_size = spdk_bdev_get_block_size(bdev);

	if (spdk_bdev_get_md_size(bdev) || spdk_bdev_is_zoned(bdev) ||
	    spdk_bdev_get_write_unit_size(bdev) > 1)
		return pvfs_fail(error, -ENOTSUP,
				 "bdev '%s' has metadata, zones or write units, which pvfs lacks",
				 bdev->name);
	if (!spdk_u32_is_pow2(block_size) || block_size < 512 || block_size > 4096)
		return pvfs_fail(error, -ENOTSUP,
				 "bdev '%s' has %u-byte blocks: pvfs needs 512, 1024, 2048 or 4096",
				 bdev->name, block_size);
	return 0;
}

static int prepare_lease(struct pvfs_device *device, const struct lease_ops *ops,
			 const struct device_options *options, struct pvfs_error *error)
{
	if (!options->may_be_remote)
		return pvfs_fail(error, -ENOTSUP,
				 "bdev '%s' is remote, and can only be a whole volume of pvfsd",
				 options->bdev_name);
	device->lease = lease_create(ops, device->desc, options->read_only);
	if (!device->lease)
		return pvfs_fail(error, -ENOMEM, "out of memory");
	return options->is_new && ops->vet ? ops->vet(device->lease, error) : 0;
}

static int prepare(struct pvfs_device *device, const struct device_options *options,
		   struct pvfs_error *error)
{
	struct medium medium;
	int unknown = medium_find(device->bdev, &medium, error);
	enum spdk_bdev_claim_type claim = options->read_only && !medium.remote ?
						  SPDK_BDEV_CLAIM_READ_MANY_WRITE_NONE :
						  SPDK_BDEV_CLAIM_READ_MANY_WRITE_ONE;

	/* The claim also makes the descriptor writable. */
	if (spdk_bdev_module_claim_bdev_desc(device->desc, claim, NULL, options->claimant))
		return pvfs_fail(error, -EBUSY, "bdev '%s' is in use", options->bdev_name);
	if (check_geometry(device->bdev, error) || unknown)
		return error->code;
	if (medium.read_only && !options->read_only)
		return pvfs_fail(error, -EROFS, "bdev '%s' is read-only: set read_only",
				 options->bdev_name);

	device->block_size = spdk_bdev_get_block_size(device->bdev);
	device->block_shift = spdk_u32log2(device->block_size);
	device->size = spdk_bdev_get_num_blocks(device->bdev) << device->block_shift;
	device->alignment =
		(uint32_t)spdk_max(spdk_bdev_get_buf_align(device->bdev), NVME_ALIGNMENT);
	device->medium = medium.kind;
	memcpy(device->medium_name, medium.name, sizeof(medium.name));
	device->stacked = medium.depth > 1;
	device->needs_dma = medium.needs_dma;
	device->is_nvme = medium.is_nvme;
	/* Through other layers we do not know a file's offsets, and aio's own discard blocks. */
	device->can_discard =
		medium.kind == MEDIUM_FILE ?
			!device->stacked :
			spdk_bdev_io_type_supported(device->bdev, SPDK_BDEV_IO_TYPE_UNMAP);
	if (medium.remote)
		return prepare_lease(device, medium.remote, options, error);
	if (medium.kind != MEDIUM_FILE)
		return 0;
	device->file = file_worker_start(medium.path, options->read_only, error);
	return device->file ? 0 : error->code;
}

int device_open(struct pvfs_device *device, const struct device_options *options,
		struct pvfs_error *error)
{
	*device = (struct pvfs_device){ 0 };

	int rc = spdk_bdev_open_ext(options->bdev_name, false, options->on_event,
				    options->event_context, &device->desc);

	if (rc == -ENODEV)
		return pvfs_fail(error, rc, "there is no bdev '%s'", options->bdev_name);
	if (rc)
		return pvfs_fail(error, rc, "cannot open bdev '%s': %s", options->bdev_name,
				 spdk_strerror(-rc));

	device->bdev = spdk_bdev_desc_get_bdev(device->desc);
	rc = prepare(device, options, error);
	if (rc)
		device_close(device);
	return rc;
}

void device_close(struct pvfs_device *device)
{
	if (device->file)
		file_worker_stop(device->file);
	if (device->lease)
		lease_destroy(device->lease);
	spdk_bdev_close(device->desc);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "device.h"

#include "bounce.h"
#include "change.h"
#include "command.h"
#include "file.h"
#include "flush.h"
#include "pvfs/waits.h"
#include "spdk/likely.h"
#include "spdk/string.h"
#include "spdk/util.h"

#define NVME_ALIGNMENT 4

static LIST_HEAD(, pvfs_device) devices;

void pvfs_nvme_resets(struct spdk_nvme_ctrlr *controller)
{
	struct pvfs_device *device;

	LIST_FOREACH(device, &devices, link)
		device->resets += strcmp(device->nvme_name, medium_nvme_name(controller)) == 0;
}

static void file_done(struct pvfs_io *io)
{
	bool unsupported = io->internal.status == -EOPNOTSUPP;

	pvfs_waits.on_threads--;
	pvfs_waits.steps++;
	if (unsupported && io->op == PVFS_OP_WRITE_ZEROES)
		command_submit(io);
	else if (unsupported && io->op == PVFS_OP_DISCARD)
		io->done(io, 0); /* a discard is only a hint */
	else
		io->done(io, io->internal.status);
}

static bool flush_is_needless(const struct pvfs_device_channel *channel)
{
	const struct pvfs_device *device = channel->device;
	const struct lease *lease = device->lease;

	/* Our changes are flushed as they end, but an earlier pvfsd or host may have left some. */
	if (device->has_volatile_cache)
		return channel->has_flushed && (!lease || (lease->state == LEASE_HELD &&
							   lease->turn == channel->flushed_turn));
	if (device->pci.present && !device->stacked)
		return true;
	/* Layers over memory still get flushes, because that is where tests inject errors. */
	return device->medium == MEDIUM_MEMORY &&
	       !(device->stacked &&
		 spdk_bdev_io_type_supported(device->bdev, SPDK_BDEV_IO_TYPE_FLUSH));
}

static void submit(struct layer_channel *layer_channel, struct pvfs_io *io)
{
	struct pvfs_device_channel *channel =
		SPDK_CONTAINEROF(layer_channel, struct pvfs_device_channel, layer);
	const struct pvfs_device *device = channel->device;
	int status;

	io->internal.device.channel = channel;
	if (spdk_likely(io->op == PVFS_OP_READ ||
			(io->op == PVFS_OP_WRITE && !device->has_volatile_cache)))
		bounce_or_send(io);
	else if ((device->pci.present || device->has_volatile_cache) &&
		 (io->op == PVFS_OP_WRITE || io->op == PVFS_OP_WRITE_ZEROES))
		change_submit(io);
	else if (device->file && io->op == PVFS_OP_FLUSH &&
		 file_worker_flush_at_once(device->file, &status))
		io->done(io, status);
	else if (device->file && (io->op == PVFS_OP_FLUSH || !device->stacked))
		file_worker_submit(device->file, io);
	else if (io->op != PVFS_OP_FLUSH)
		command_submit(io);
	else if (flush_is_needless(channel))
		io->done(io, 0);
	else
		flush_submit(io);
}

static void close_channel(struct layer_channel *layer_channel)
{
	struct pvfs_device_channel *channel =
		SPDK_CONTAINEROF(layer_channel, struct pvfs_device_channel, layer);

	bounce_close(&channel->bounce);
	spdk_put_io_channel(channel->base);
	free(channel);
}

static struct layer_channel *open_channel(struct layer *layer)
{
	const struct pvfs_device *device = SPDK_CONTAINEROF(layer, struct pvfs_device, layer);
	struct pvfs_device_channel *channel = malloc(sizeof(*channel));

	if (!channel)
		return NULL;
	*channel = (struct pvfs_device_channel){
		.layer = { .submit = submit, .close = close_channel },
		.device = device,
		.base = spdk_bdev_get_io_channel(device->desc),
		.in_base = device->is_uring && !device->stacked ? &pvfs_waits.in_uring :
								  &pvfs_waits.polled,
		.from_file = { .thread = spdk_get_thread(), .receive = file_done },
	};
	if (channel->base && bounce_open(&channel->bounce) == 0)
		return &channel->layer;
	if (channel->base)
		spdk_put_io_channel(channel->base);
	free(channel);
	return NULL;
}

bool device_wants_trims(const struct pvfs_device *device)
{
	return device->can_discard && !(device->file && file_worker_is_regular(device->file));
}

void device_follow_size(struct pvfs_device *device)
{
	device->size = spdk_bdev_get_num_blocks(device->bdev) << device->block_shift;
}

uint64_t device_disk_sequence(const struct pvfs_device *device)
{
	return device->file ? file_worker_disk_sequence(device->file) : 0;
}

struct drive_traits device_traits(const struct pvfs_device *device)
{
	struct drive_traits traits = {
		.block_size = device->block_size,
		.physical_block_size = spdk_bdev_get_physical_block_size(device->bdev),
		.medium = device->medium,
		.pci = device->pci,
		.needs_dma = device->pci.present,
		.flushes_each_write = device->has_volatile_cache,
		.is_gone = &device->removed,
	};

	snprintf(traits.bdev, sizeof(traits.bdev), "%s", device->bdev->name);
	memcpy(traits.drive, device->medium_name, sizeof(traits.drive));
	return traits;
}

void drive_traits_describe(const struct drive_traits *traits, struct spdk_json_write_ctx *w)
{
	static const char *const names[] = {
		[MEDIUM_MEMORY] = "none",
		[MEDIUM_FILE] = "fdatasync",
		[MEDIUM_DRIVE] = "device",
	};

	spdk_json_write_named_string(w, "flush", names[traits->medium]);
	spdk_json_write_named_bool(w, "flushes_each_write", traits->flushes_each_write);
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

static int hold_queue(struct pvfs_device *device, struct pvfs_error *error)
{
	device->held_queue = spdk_bdev_get_io_channel(device->desc);
	if (!device->held_queue)
		return pvfs_fail(error, -EBUSY,
				 "the drive of bdev '%s' gives no queue: it may be resetting",
				 device->bdev->name);
	return 0;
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
	device_follow_size(device);
	device->layer = (struct layer){
		.open_channel = open_channel,
		.block_size = device->block_size,
		.zeroing_costs_as = medium.pci.present ? PVFS_OP_READ_BACK : PVFS_OP_WRITE_ZEROES,
	};
	device->alignment =
		(uint32_t)spdk_max(spdk_bdev_get_buf_align(device->bdev), NVME_ALIGNMENT);
	device->medium = medium.kind;
	memcpy(device->medium_name, medium.name, sizeof(medium.name));
	device->stacked = medium.depth > 1;
	device->pci = medium.pci;
	device->is_null = medium.is_null;
	device->is_nvme = medium.is_nvme;
	device->is_uring = medium.is_uring;
	memcpy(device->nvme_name, medium.nvme_name, sizeof(medium.nvme_name));
	device->has_volatile_cache = medium.has_volatile_cache;
	/* Through other layers we do not know a file's offsets, and aio's own discard blocks. */
	device->can_discard =
		medium.kind == MEDIUM_FILE ?
			!device->stacked :
			spdk_bdev_io_type_supported(device->bdev, SPDK_BDEV_IO_TYPE_UNMAP);
	if (medium.remote)
		return prepare_lease(device, medium.remote, options, error);
	if (medium.pci.present)
		return hold_queue(device, error);
	if (medium.kind != MEDIUM_FILE)
		return 0;
	device->file = file_worker_start(medium.path, options->read_only, error);
	return device->file ? 0 : error->code;
}

static void on_bdev_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *context)
{
	struct pvfs_device *device = context;

	if (type == SPDK_BDEV_EVENT_REMOVE)
		device->removed = true;
	device->on_event(type, bdev, device->event_context);
}

int device_open(struct pvfs_device *device, const struct device_options *options,
		struct pvfs_error *error)
{
	*device = (struct pvfs_device){ .on_event = options->on_event,
					.event_context = options->event_context };

	int rc =
		spdk_bdev_open_ext(options->bdev_name, false, on_bdev_event, device, &device->desc);

	if (rc == -ENODEV)
		return pvfs_fail(error, rc, "there is no bdev '%s'", options->bdev_name);
	if (rc)
		return pvfs_fail(error, rc, "cannot open bdev '%s': %s", options->bdev_name,
				 spdk_strerror(-rc));

	device->bdev = spdk_bdev_desc_get_bdev(device->desc);
	LIST_INSERT_HEAD(&devices, device, link);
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
	if (device->held_queue)
		spdk_put_io_channel(device->held_queue);
	LIST_REMOVE(device, link);
	spdk_bdev_close(device->desc);
}

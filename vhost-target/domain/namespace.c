/* SPDX-License-Identifier: BSD-3-Clause */
#include "namespace.h"

#include "spdk/nvme_spec.h"

static void finish(struct pvfs_io *io, int error)
{
	struct spdk_bdev_io *bdev_io = spdk_bdev_io_from_ctx(io);

	if (!error) {
		spdk_bdev_io_complete(bdev_io, SPDK_BDEV_IO_STATUS_SUCCESS);
		return;
	}
	pvfs_count(&pvfs_thread_counters(spdk_bdev_io_get_io_channel(bdev_io))->errors, 1);
	if (error == -EROFS)
		spdk_bdev_io_complete_nvme_status(bdev_io, 0, SPDK_NVME_SCT_COMMAND_SPECIFIC,
						  SPDK_NVME_SC_ATTEMPTED_WRITE_TO_RO_RANGE);
	else if (error == -ENOSPC)
		spdk_bdev_io_complete_nvme_status(bdev_io, 0, SPDK_NVME_SCT_GENERIC,
						  SPDK_NVME_SC_CAPACITY_EXCEEDED);
	else
		spdk_bdev_io_complete(bdev_io, SPDK_BDEV_IO_STATUS_FAILED);
}

static void flush_then_finish(struct pvfs_io *io, int error)
{
	if (error) {
		finish(io, error);
		return;
	}
	io->op = PVFS_OP_FLUSH;
	io->implied = true;
	io->done = finish;
	pvfs_submit(spdk_bdev_io_get_io_channel(spdk_bdev_io_from_ctx(io)), io);
}

/* A pool's journal ends with this VM, and its hosts would go on without knowing. */
static void finish_change(struct pvfs_io *io, int error)
{
	if (pvfs_has_uncommitted(spdk_bdev_io_get_io_channel(spdk_bdev_io_from_ctx(io))))
		flush_then_finish(io, error);
	else
		finish(io, error);
}

/* The target's reads come with their buffers. */
static void submit_request(struct spdk_io_channel *channel, struct spdk_bdev_io *bdev_io)
{
	struct pvfs_io *io = (struct pvfs_io *)bdev_io->driver_ctx;

	pvfs_io_from(io, bdev_io);
	if (io->op == PVFS_OP_COUNT ||
	    (io->op == PVFS_OP_READ && !bdev_io->u.bdev.iovs->iov_base)) {
		spdk_bdev_io_complete(bdev_io, SPDK_BDEV_IO_STATUS_FAILED);
		return;
	}

	bool forced = io->op == PVFS_OP_WRITE &&
		      bdev_io->u.bdev.nvme_cdw12.raw & SPDK_NVME_IO_FLAGS_FORCE_UNIT_ACCESS;

	if (io->op == PVFS_OP_READ || io->op == PVFS_OP_FLUSH)
		io->done = finish;
	else
		io->done = forced ? flush_then_finish : finish_change;
	pvfs_submit(channel, io);
}

static bool io_type_supported(void *volume, enum spdk_bdev_io_type type)
{
	enum pvfs_op op = pvfs_op_of(type);

	return op == PVFS_OP_DISCARD ? pvfs_volume_info(volume)->can_discard : op != PVFS_OP_COUNT;
}

static int destruct(void *volume)
{
	return 0;
}

int namespace_register(struct namespace_bdev *ns, struct pvfs_volume *volume,
		       const struct spdk_bdev *original)
{
	static char product_name[] = "pvfs export";
	static const struct spdk_bdev_fn_table functions = {
		.destruct = destruct,
		.submit_request = submit_request,
		.io_type_supported = io_type_supported,
		.get_io_channel = spdk_get_io_channel,
	};

	snprintf(ns->name, sizeof(ns->name), "export:%s", original->name);
	ns->bdev = (struct spdk_bdev){
		.ctxt = volume,
		.name = ns->name,
		.product_name = product_name,
		.module = &namespace_module,
		.fn_table = &functions,
		.write_cache = 1,
		.blocklen = original->blocklen,
		.phys_blocklen = original->phys_blocklen,
		.blockcnt = original->blockcnt,
		.numa = original->numa,
	};
	return spdk_bdev_register(&ns->bdev);
}

static int start_module(void)
{
	return 0;
}

static int context_size(void)
{
	return sizeof(struct pvfs_io);
}

struct spdk_bdev_module namespace_module = {
	.name = "pvfs_export",
	.module_init = start_module,
	.get_ctx_size = context_size,
};

SPDK_BDEV_MODULE_REGISTER(pvfs_export, &namespace_module)

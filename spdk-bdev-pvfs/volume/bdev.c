/* SPDX-License-Identifier: BSD-3-Clause */
#include "bdev.h"

#include "spdk/env.h"
#include "support/bdev_module.h"

enum pvfs_op pvfs_op_of(enum spdk_bdev_io_type type)
{
	switch (type) {
	case SPDK_BDEV_IO_TYPE_READ:
		return PVFS_OP_READ;
	case SPDK_BDEV_IO_TYPE_WRITE:
		return PVFS_OP_WRITE;
	case SPDK_BDEV_IO_TYPE_FLUSH:
		return PVFS_OP_FLUSH;
	case SPDK_BDEV_IO_TYPE_UNMAP:
		return PVFS_OP_DISCARD;
	case SPDK_BDEV_IO_TYPE_WRITE_ZEROES:
		return PVFS_OP_WRITE_ZEROES;
	default:
		return PVFS_OP_COUNT;
	}
}

void pvfs_io_from(struct pvfs_io *io, const struct spdk_bdev_io *bdev_io)
{
	io->op = pvfs_op_of(bdev_io->type);
	io->implied = io->must_copy = false;
	io->rank = PVFS_RANK_NORMAL;
	io->offset = bdev_io->u.bdev.offset_blocks * bdev_io->bdev->blocklen;
	io->length = bdev_io->u.bdev.num_blocks * bdev_io->bdev->blocklen;
	io->iov = bdev_io->u.bdev.iovs;
	io->iov_count = bdev_io->u.bdev.iovcnt;
}

static void io_done(struct pvfs_io *io, int status)
{
	spdk_bdev_io_complete(spdk_bdev_io_from_ctx(io),
			      status ? SPDK_BDEV_IO_STATUS_FAILED : SPDK_BDEV_IO_STATUS_SUCCESS);
}

static void submit_with_buffer(struct spdk_io_channel *channel, struct spdk_bdev_io *bdev_io,
			       bool has_buffer)
{
	struct pvfs_io *io = (struct pvfs_io *)bdev_io->driver_ctx;

	pvfs_io_from(io, bdev_io);
	io->done = io_done;
	if (has_buffer && io->op != PVFS_OP_COUNT)
		pvfs_submit(channel, io);
	else
		io_done(io, -EINVAL);
}

static void submit_request(struct spdk_io_channel *channel, struct spdk_bdev_io *bdev_io)
{
	if (bdev_io->type == SPDK_BDEV_IO_TYPE_READ)
		spdk_bdev_io_get_buf(bdev_io, submit_with_buffer,
				     bdev_io->u.bdev.num_blocks * bdev_io->bdev->blocklen);
	else
		submit_with_buffer(channel, bdev_io, true);
}

static bool io_type_supported(void *context, enum spdk_bdev_io_type type)
{
	const struct pvfs_volume_info *info = &((const struct pvfs_volume *)context)->info;

	switch (pvfs_op_of(type)) {
	case PVFS_OP_READ:
	case PVFS_OP_FLUSH:
		return true;
	case PVFS_OP_WRITE:
	case PVFS_OP_WRITE_ZEROES:
		return !info->read_only;
	case PVFS_OP_DISCARD:
		return info->can_discard;
	default:
		return false;
	}
}

/* volume_close() frees the volume. */
static int destruct(void *context)
{
	return 0;
}

static int dump_info_json(void *context, struct spdk_json_write_ctx *w)
{
	const struct pvfs_volume *volume = context;

	spdk_json_write_named_object_begin(w, "pvfs");
	spdk_json_write_named_string(w, "vm", volume->info.vm);
	spdk_json_write_named_string(w, "serial", volume->info.serial);
	spdk_json_write_named_string(w, "base_bdev", volume->traits->bdev);
	spdk_json_write_object_end(w);
	return 0;
}

static const struct spdk_bdev_fn_table functions = {
	.destruct = destruct,
	.submit_request = submit_request,
	.io_type_supported = io_type_supported,
	.get_io_channel = spdk_get_io_channel,
	.dump_info_json = dump_info_json,
};

int volume_register_bdev(struct pvfs_volume *volume)
{
	static char product_name[] = "pvfs volume";
	struct spdk_bdev *bdev = &volume->bdev;

	bdev->ctxt = volume;
	bdev->name = volume->info.name;
	bdev->product_name = product_name;
	bdev->module = &pvfs_module;
	bdev->fn_table = &functions;
	bdev->write_cache = 1;
	bdev->blocklen = volume->info.block_size;
	bdev->phys_blocklen = volume->info.physical_block_size;
	bdev->blockcnt = volume->info.size / volume->info.block_size;
	bdev->numa.id = volume->info.numa_node;
	bdev->numa.id_valid = volume->info.numa_node != SPDK_ENV_NUMA_ID_ANY;
	return spdk_bdev_register(bdev);
}

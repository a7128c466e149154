/* SPDX-License-Identifier: BSD-3-Clause */
#include "pvfs/thread.h"
#include "rbd.h"
#include "spdk/bdev_private.h"
#include "spdk/string.h"
#include "spdk/thread.h"

#define SECTOR_BYTES 512
#define OSD_BLOCK_BYTES 4096

static struct spdk_bdev_module rbd_module;

static void complete(void *context)
{
	struct spdk_bdev_io *io = context;

	spdk_bdev_io_complete(io, *(enum spdk_bdev_io_status *)io->driver_ctx);
}

/* On one of librbd's threads. */
static void answered(rbd_completion_t completion, void *context)
{
	struct spdk_bdev_io *io = context;
	ssize_t result = rbd_aio_get_return_value(completion);
	bool whole = io->type != SPDK_BDEV_IO_TYPE_READ ||
		     (uint64_t)result == io->u.bdev.num_blocks * SECTOR_BYTES;

	*(enum spdk_bdev_io_status *)io->driver_ctx =
		result >= 0 && whole ? SPDK_BDEV_IO_STATUS_SUCCESS : SPDK_BDEV_IO_STATUS_FAILED;
	rbd_aio_release(completion);
	pvfs_thread_send(spdk_bdev_io_get_thread(io), complete, io);
}

static int start(rbd_image_t image, const struct spdk_bdev_io *io, rbd_completion_t completion)
{
	uint64_t offset = io->u.bdev.offset_blocks * SECTOR_BYTES;
	uint64_t length = io->u.bdev.num_blocks * SECTOR_BYTES;

	switch (io->type) {
	case SPDK_BDEV_IO_TYPE_READ:
		return rbd_aio_readv(image, io->u.bdev.iovs, io->u.bdev.iovcnt, offset, completion);
	case SPDK_BDEV_IO_TYPE_WRITE:
		return rbd_aio_writev(image, io->u.bdev.iovs, io->u.bdev.iovcnt, offset,
				      completion);
	case SPDK_BDEV_IO_TYPE_FLUSH:
		return rbd_aio_flush(image, completion);
	case SPDK_BDEV_IO_TYPE_UNMAP:
		return rbd_aio_discard(image, offset, length, completion);
	case SPDK_BDEV_IO_TYPE_WRITE_ZEROES:
		return rbd_aio_write_zeroes(image, offset, length, completion, 0, 0);
	default:
		return -ENOTSUP;
	}
}

/* Only a volume with the lease can use the bdev, and it brings its own buffers. */
static void submit_request(struct spdk_io_channel *channel, struct spdk_bdev_io *io)
{
	rbd_image_t image = ((struct rbd_bdev *)io->bdev->ctxt)->connection.image;
	bool has_buffer = io->type != SPDK_BDEV_IO_TYPE_READ || io->u.bdev.iovs[0].iov_base;
	rbd_completion_t completion;

	if (image && has_buffer && rbd_aio_create_completion(io, answered, &completion) == 0) {
		if (start(image, io, completion) == 0)
			return;
		rbd_aio_release(completion);
	}
	spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_FAILED);
}

static bool io_type_supported(void *context, enum spdk_bdev_io_type type)
{
	return type == SPDK_BDEV_IO_TYPE_READ || type == SPDK_BDEV_IO_TYPE_WRITE ||
	       type == SPDK_BDEV_IO_TYPE_FLUSH || type == SPDK_BDEV_IO_TYPE_UNMAP ||
	       type == SPDK_BDEV_IO_TYPE_WRITE_ZEROES;
}

static struct spdk_io_channel *get_io_channel(void *context)
{
	return spdk_get_io_channel(&rbd_module);
}

static void rbd_bdev_free(struct rbd_bdev *rbd)
{
	free(rbd->bdev.name);
	free(rbd->address.pool);
	free(rbd->address.image);
	free(rbd->address.name_space);
	free(rbd->address.config_file);
	free(rbd->address.user);
	free(rbd->address.key_file);
	free(rbd);
}

static int destruct(void *context)
{
	rbd_bdev_free(context);
	return 0;
}

static void write_address(const struct image_address *address, struct spdk_json_write_ctx *w)
{
	const char *const members[][2] = {
		{ "pool", address->pool },
		{ "image", address->image },
		{ "namespace", address->name_space },
		{ "config_file", address->config_file },
		{ "user", address->user },
		{ "key_file", address->key_file },
	};

	for (size_t i = 0; i < SPDK_COUNTOF(members); i++) {
		if (members[i][1])
			spdk_json_write_named_string(w, members[i][0], members[i][1]);
	}
}

static int dump_info_json(void *context, struct spdk_json_write_ctx *w)
{
	spdk_json_write_named_object_begin(w, "pvfs_rbd");
	write_address(&((struct rbd_bdev *)context)->address, w);
	return spdk_json_write_object_end(w);
}

static void write_config_json(struct spdk_bdev *bdev, struct spdk_json_write_ctx *w)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "method", "bdev_pvfs_rbd_create");
	spdk_json_write_named_object_begin(w, "params");
	spdk_json_write_named_string(w, "name", bdev->name);
	write_address(&((struct rbd_bdev *)bdev->ctxt)->address, w);
	spdk_json_write_object_end(w);
	spdk_json_write_object_end(w);
}

static const struct spdk_bdev_fn_table functions = {
	.destruct = destruct,
	.submit_request = submit_request,
	.io_type_supported = io_type_supported,
	.get_io_channel = get_io_channel,
	.dump_info_json = dump_info_json,
	.write_config_json = write_config_json,
};

struct look {
	struct rbd_bdev *rbd;
	struct pvfs_error *error;
};

static int look_at_image(void *argument)
{
	const struct look *look = argument;
	int rc = connection_open(&look->rbd->connection, &look->rbd->address, FOR_A_LOOK,
				 look->error);

	connection_close(&look->rbd->connection);
	return rc;
}

static int register_image(struct rbd_bdev *rbd, struct pvfs_error *error)
{
	static char product_name[] = "pvfs RBD image";
	struct spdk_bdev *bdev = &rbd->bdev;

	bdev->ctxt = rbd;
	bdev->product_name = product_name;
	bdev->module = &rbd_module;
	bdev->fn_table = &functions;
	bdev->uuid = rbd->connection.uuid;
	bdev->blocklen = SECTOR_BYTES;
	bdev->phys_blocklen = OSD_BLOCK_BYTES;
	bdev->blockcnt = rbd->connection.size / SECTOR_BYTES;

	int rc = spdk_bdev_register(bdev);

	if (rc == -EEXIST)
		return pvfs_fail(error, rc, "the name '%s', or that image, has a bdev already",
				 bdev->name);
	return rc ? pvfs_fail(error, rc, "cannot register the bdev: %s", spdk_strerror(-rc)) : 0;
}

static int open_and_register(struct rbd_bdev *rbd, struct pvfs_error *error)
{
	pvfs_fail(error, -EAGAIN, "cannot start a thread");
	if (fiber_offload(look_at_image, &(struct look){ rbd, error }))
		return error->code;
	return register_image(rbd, error);
}

int rbd_bdev_create(const char *name, struct image_address *address, struct pvfs_error *error)
{
	struct rbd_bdev *rbd = calloc(1, sizeof(*rbd));

	if (rbd)
		rbd->bdev.name = strdup(name);
	if (!rbd || !rbd->bdev.name) {
		free(rbd);
		return pvfs_fail(error, -ENOMEM, "out of memory");
	}
	rbd->address = *address;
	*address = (struct image_address){ 0 };
	network_users++;

	int rc = open_and_register(rbd, error);

	network_users--;
	if (rc)
		rbd_bdev_free(rbd);
	return rc;
}

int rbd_bdev_delete(const char *name, struct pvfs_error *error)
{
	const struct spdk_bdev *bdev = spdk_bdev_get_by_name(name);
	struct waiter unregistered = { 0 };

	/* librbd cannot give up a request, so closing its volume might never end. */
	if (bdev && bdev_is_claimed(bdev))
		return pvfs_fail(error, -EBUSY, "%s", spdk_strerror(EBUSY));

	int rc = spdk_bdev_unregister_by_name(name, &rbd_module, waiter_done, &unregistered);

	if (!rc)
		rc = waiter_wait(&unregistered);
	if (rc)
		return pvfs_fail(error, rc, "%s", spdk_strerror(-rc));
	return 0;
}

static int create_channel(void *device, void *channel)
{
	return 0;
}

static void destroy_channel(void *device, void *channel)
{
}

static int start_module(void)
{
	spdk_io_device_register(&rbd_module, create_channel, destroy_channel, 0, "pvfs_rbd");
	return 0;
}

static void stop_module(void)
{
	spdk_io_device_unregister(&rbd_module, NULL);
}

static int context_size(void)
{
	return sizeof(enum spdk_bdev_io_status);
}

static struct spdk_bdev_module rbd_module = {
	.name = "pvfs_rbd",
	.module_init = start_module,
	.module_fini = stop_module,
	.get_ctx_size = context_size,
};

SPDK_BDEV_MODULE_REGISTER(pvfs_rbd, &rbd_module)

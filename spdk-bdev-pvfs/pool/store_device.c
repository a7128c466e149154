/* SPDX-License-Identifier: BSD-3-Clause */
#include "store_device.h"

#include "spdk/util.h"

static struct store *store_of(struct spdk_bs_dev *device)
{
	return SPDK_CONTAINEROF(device, struct store, device);
}

static void succeed(void *context)
{
	struct spdk_bs_dev_cb_args *done = context;

	done->cb_fn(done->channel, done->cb_arg, 0);
}

/* Reads into `in`, or writes `out`, or with neither writes zeros. */
static void transfer(struct store *store, void *in, const void *out, uint64_t block, uint64_t count,
		     struct spdk_bs_dev_cb_args *done)
{
	struct image *image = store->image;

	if (block >= store->metadata_blocks) {
		store->last_data_block = block;
		succeed(done);
		return;
	}
	if (block + count > image->header.store_pages) {
		done->cb_fn(done->channel, done->cb_arg, -ERANGE);
		return;
	}

	uint8_t *bytes = image->bytes + (image->header.table_pages + block) * IMAGE_PAGE;

	if (in)
		memcpy(in, bytes, count * IMAGE_PAGE);
	else if (out)
		memcpy(bytes, out, count * IMAGE_PAGE);
	else
		memset(bytes, 0, count * IMAGE_PAGE);
	if (!in)
		image_touch(image, bytes, count * IMAGE_PAGE);
	/* By message: loading reads page after page from its callbacks, and would fill the stack.
	 */
	spdk_thread_send_msg(spdk_get_thread(), succeed, done);
}

static void read_blocks(struct spdk_bs_dev *device, struct spdk_io_channel *channel, void *data,
			uint64_t block, uint32_t count, struct spdk_bs_dev_cb_args *done)
{
	transfer(store_of(device), data, NULL, block, count, done);
}

static void write_blocks(struct spdk_bs_dev *device, struct spdk_io_channel *channel, void *data,
			 uint64_t block, uint32_t count, struct spdk_bs_dev_cb_args *done)
{
	transfer(store_of(device), NULL, data, block, count, done);
}

static void zero_blocks(struct spdk_bs_dev *device, struct spdk_io_channel *channel, uint64_t block,
			uint64_t count, struct spdk_bs_dev_cb_args *done)
{
	transfer(store_of(device), NULL, NULL, block, count, done);
}

/* Without this, the store would allocate a cluster's worth of memory to copy through. */
static void copy_blocks(struct spdk_bs_dev *device, struct spdk_io_channel *channel, uint64_t to,
			uint64_t from, uint64_t count, struct spdk_bs_dev_cb_args *done)
{
	succeed(done);
}

/* The store only hands this back to us, and wants it not to be NULL. */
static struct spdk_io_channel *create_channel(struct spdk_bs_dev *device)
{
	return (struct spdk_io_channel *)device;
}

static void destroy_channel(struct spdk_bs_dev *device, struct spdk_io_channel *channel)
{
}

static void destroy(struct spdk_bs_dev *device)
{
	waiter_done(&store_of(device)->released, 0);
}

void store_device_init(struct store *store, struct image *image)
{
	*store = (struct store){
		.image = image,
		.metadata_blocks = UINT64_MAX, /* until the store has said */
		.device = {
			.blocklen = IMAGE_PAGE,
			.phys_blocklen = IMAGE_PAGE,
			.blockcnt = (uint64_t)image->header.clusters * (image->header.cluster_bytes / IMAGE_PAGE),
			.read = read_blocks,
			.write = write_blocks,
			.write_zeroes = zero_blocks,
			.unmap = zero_blocks,
			.copy = copy_blocks,
			.create_channel = create_channel,
			.destroy_channel = destroy_channel,
			.destroy = destroy,
		},
	};
}

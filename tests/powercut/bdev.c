/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A drive that loses power, for tests. It completes requests in a random order. At a cut, each
 * write that no flush has covered is dropped, kept or torn at sectors, in a random order; then
 * the bdev is removed. Its medium stays, for the next bdev_powercut_create. It can also rot: at a
 * cut, one copy of some metadata pages then loses a bit.
 */
#include "spdk/bdev_module.h"
#include "spdk/crc32.h"
#include "spdk/rpc.h"
#include "spdk/util.h"

#define SECTOR 512
#define PAGE 4096
#define MEDIUM_BYTES (48UL << 20)
#define MAX_WRITES 65536
#define MAX_PENDING 4096
#define RUBBISH 0xa5

struct write {
	uint64_t offset, length, number;
	uint8_t data[];
};

static struct {
	uint8_t medium[MEDIUM_BYTES];
	uint8_t cached[MEDIUM_BYTES]; /* what reads see */
	struct write *unflushed[MAX_WRITES];
	size_t unflushed_count;
	uint64_t writes;
	struct spdk_bdev_io *pending[MAX_PENDING];
	size_t pending_count;
	unsigned short random[3];
	/* Requests until the next cut, and from then until the one after; 0 is never. */
	uint32_t fuse, next_fuse, cuts;
	uint32_t block_size, bytes;
	bool ignore_flush, rots, holds_trims, exists, powered;
	struct spdk_poller *poller;
	struct spdk_bdev bdev;
} drive;

static size_t below(size_t limit)
{
	return (size_t)nrand48(drive.random) % limit;
}

static void take_write(const struct spdk_bdev_io *io)
{
	uint64_t offset = io->u.bdev.offset_blocks * drive.block_size,
		 length = io->u.bdev.num_blocks * drive.block_size;
	struct write *write = malloc(sizeof(*write) + length);

	if (!write || drive.unflushed_count == MAX_WRITES)
		abort();
	*write = (struct write){ offset, length, ++drive.writes };
	if (io->type == SPDK_BDEV_IO_TYPE_WRITE)
		spdk_copy_iovs_to_buf(write->data, length, io->u.bdev.iovs, io->u.bdev.iovcnt);
	else
		memset(write->data, io->type == SPDK_BDEV_IO_TYPE_UNMAP ? RUBBISH : 0, length);
	memcpy(drive.cached + offset, write->data, length);
	drive.unflushed[drive.unflushed_count++] = write;
}

static void flush_up_to(uint64_t number)
{
	size_t kept = 0;

	for (size_t i = 0; i < drive.unflushed_count; i++) {
		struct write *write = drive.unflushed[i];

		if (write->number > number) {
			drive.unflushed[kept++] = write;
			continue;
		}
		memcpy(drive.medium + write->offset, write->data, write->length);
		free(write);
	}
	drive.unflushed_count = kept;
}

static bool changes_data(const struct spdk_bdev_io *io)
{
	return io->type != SPDK_BDEV_IO_TYPE_READ && io->type != SPDK_BDEV_IO_TYPE_FLUSH;
}

/* A pool's header, or a page that begins with its own checksum. */
static bool is_metadata(const uint8_t *page)
{
	uint32_t words[3];

	memcpy(words, page, sizeof(words));
	return (memcmp(page, "pvfspool", 8) == 0 && words[2] == 2) ||
	       words[0] == ~spdk_crc32c_update(page + 4, PAGE - 4, ~0U);
}

/* Only pages that are there twice, and one of the two. */
static void rot(void)
{
	static uint8_t *pages[MEDIUM_BYTES / PAGE];
	size_t count = 0;

	for (uint8_t *page = drive.medium; page < drive.medium + drive.bytes; page += PAGE) {
		if (!is_metadata(page))
			continue;
		for (size_t i = 0; i < count; i++) {
			if (memcmp(pages[i], page, PAGE) == 0 && below(3) == 0) {
				(below(2) ? pages[i] : page)[below(below(2) ? 100 : PAGE)] ^=
					1 << below(8);
				break;
			}
		}
		pages[count++] = page;
	}
}

static void cut_power(void)
{
	for (size_t i = 0; i < drive.pending_count; i++) {
		if (changes_data(drive.pending[i]))
			take_write(drive.pending[i]);
	}
	while (drive.unflushed_count) {
		size_t chosen = below(drive.unflushed_count), fate = below(3);
		struct write *write = drive.unflushed[chosen];

		for (uint64_t at = 0; at < write->length; at += drive.block_size) {
			if (fate == 1 || (fate == 2 && below(2)))
				memcpy(drive.medium + write->offset + at, write->data + at,
				       drive.block_size);
		}
		drive.unflushed[chosen] = drive.unflushed[--drive.unflushed_count];
		free(write);
	}
	if (drive.rots)
		rot();
	memcpy(drive.cached, drive.medium, drive.bytes);
	drive.powered = false;
	drive.cuts++;
	drive.fuse = drive.next_fuse;
	drive.next_fuse = 0;
	spdk_bdev_unregister(&drive.bdev, NULL, NULL);
}

static int complete_one(void *unused)
{
	if (!drive.pending_count)
		return SPDK_POLLER_IDLE;
	if (drive.powered && drive.fuse) {
		if (--drive.fuse == 0)
			cut_power();
	}

	size_t chosen = below(drive.pending_count);
	struct spdk_bdev_io *io = drive.pending[chosen];

	if (drive.holds_trims && io->type == SPDK_BDEV_IO_TYPE_UNMAP)
		return SPDK_POLLER_IDLE;
	drive.pending[chosen] = drive.pending[--drive.pending_count];
	if (!drive.powered) {
		spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_FAILED);
		return SPDK_POLLER_BUSY;
	}

	if (changes_data(io))
		take_write(io);
	else if (io->type == SPDK_BDEV_IO_TYPE_READ)
		spdk_copy_buf_to_iovs(io->u.bdev.iovs, io->u.bdev.iovcnt,
				      drive.cached + io->u.bdev.offset_blocks * drive.block_size,
				      io->u.bdev.num_blocks * drive.block_size);
	else if (!drive.ignore_flush)
		flush_up_to(*(uint64_t *)io->driver_ctx);
	spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_SUCCESS);
	return SPDK_POLLER_BUSY;
}

/* For one reactor. A flush covers only the writes that had completed when it came. */
static void submit(struct spdk_io_channel *channel, struct spdk_bdev_io *io)
{
	if (drive.pending_count == MAX_PENDING)
		abort();
	*(uint64_t *)io->driver_ctx = drive.writes;
	drive.pending[drive.pending_count++] = io;
}

static bool supports(void *context, enum spdk_bdev_io_type type)
{
	return type == SPDK_BDEV_IO_TYPE_READ || type == SPDK_BDEV_IO_TYPE_WRITE ||
	       type == SPDK_BDEV_IO_TYPE_FLUSH || type == SPDK_BDEV_IO_TYPE_UNMAP ||
	       type == SPDK_BDEV_IO_TYPE_WRITE_ZEROES;
}

static int destruct(void *context)
{
	drive.exists = false;
	return 0;
}

static int describe(void *context, struct spdk_json_write_ctx *w)
{
	return spdk_json_write_named_bool(w, "flush_reaches_medium", true);
}

static void write_config(struct spdk_bdev *bdev, struct spdk_json_write_ctx *w)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "method", "bdev_powercut_create");
	spdk_json_write_named_object_begin(w, "params");
	spdk_json_write_named_string(w, "name", bdev->name);
	spdk_json_write_object_end(w);
	spdk_json_write_object_end(w);
}

static int create_channel(void *device, void *channel)
{
	return 0;
}

static void destroy_channel(void *device, void *channel)
{
}

static int start(void)
{
	spdk_io_device_register(&drive, create_channel, destroy_channel, 0, "powercut");
	drive.poller = SPDK_POLLER_REGISTER(complete_one, NULL, 0);
	return 0;
}

static void stop(void)
{
	flush_up_to(UINT64_MAX);
	spdk_poller_unregister(&drive.poller);
	spdk_io_device_unregister(&drive, NULL);
}

static int context_size(void)
{
	return sizeof(uint64_t);
}

static struct spdk_bdev_module module = {
	.name = "powercut", .module_init = start, .module_fini = stop, .get_ctx_size = context_size
};
SPDK_BDEV_MODULE_REGISTER(powercut, &module)

static void fill(uint32_t bytes, uint32_t block_size)
{
	flush_up_to(UINT64_MAX);
	drive.bytes = bytes;
	drive.block_size = block_size;
	memset(drive.medium, RUBBISH, bytes);
	memset(drive.cached, RUBBISH, bytes);
}

struct medium {
	char *image;
	uint32_t mib, block_size;
};

/* Gives the next bdev another medium: full of rubbish, or with the bytes of a file. */
static void rpc_insert(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		{ "image", offsetof(struct medium, image), spdk_json_decode_string, true },
		{ "mib", offsetof(struct medium, mib), spdk_json_decode_uint32, false },
		{ "block_size", offsetof(struct medium, block_size), spdk_json_decode_uint32,
		  false },
	};
	struct medium medium = { 0 };
	bool done = !spdk_json_decode_object(params, decoders, SPDK_COUNTOF(decoders), &medium) &&
		    medium.mib <= MEDIUM_BYTES >> 20;

	if (done)
		fill(medium.mib << 20, medium.block_size);
	if (done && medium.image) {
		int fd = open(medium.image, O_RDONLY | O_CLOEXEC);

		done = fd >= 0 && read(fd, drive.medium, drive.bytes) == drive.bytes;
		memcpy(drive.cached, drive.medium, drive.bytes);
		if (fd >= 0)
			close(fd);
	}
	free(medium.image);
	spdk_jsonrpc_send_bool_response(request, done);
}
SPDK_RPC_REGISTER("bdev_powercut_insert", rpc_insert, SPDK_RPC_RUNTIME)

/* There is one drive, named "drive". */
static void rpc_create(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_bdev_fn_table functions = {
		.destruct = destruct,
		.submit_request = submit,
		.io_type_supported = supports,
		.get_io_channel = spdk_get_io_channel,
		.dump_info_json = describe,
		.write_config_json = write_config,
	};
	static char name[] = "drive";

	if (!drive.bytes)
		fill(24 << 20, SECTOR);
	if (!drive.exists) {
		drive.bdev = (struct spdk_bdev){ .ctxt = &drive,
						 .name = name,
						 .product_name = name,
						 .write_cache = 1,
						 .blocklen = drive.block_size,
						 .blockcnt = drive.bytes / drive.block_size,
						 .module = &module,
						 .fn_table = &functions };
		drive.exists = drive.powered = spdk_bdev_register(&drive.bdev) == 0;
	}
	spdk_jsonrpc_send_bool_response(request, drive.powered);
}
SPDK_RPC_REGISTER("bdev_powercut_create", rpc_create, SPDK_RPC_RUNTIME)

/* Sets the fuses, and answers with the number of cuts so far. Without parameters, only answers. */
static void rpc_arm(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		{ "seed", offsetof(typeof(drive), random), spdk_json_decode_uint16, false },
		{ "fuse", offsetof(typeof(drive), fuse), spdk_json_decode_uint32, false },
		{ "next_fuse", offsetof(typeof(drive), next_fuse), spdk_json_decode_uint32, false },
		{ "ignore_flush", offsetof(typeof(drive), ignore_flush), spdk_json_decode_bool,
		  false },
		{ "holds_trims", offsetof(typeof(drive), holds_trims), spdk_json_decode_bool,
		  true },
		{ "rots", offsetof(typeof(drive), rots), spdk_json_decode_bool, true },
	};

	if (params && spdk_json_decode_object(params, decoders, SPDK_COUNTOF(decoders), &drive)) {
		spdk_jsonrpc_send_error_response(request, -EINVAL, "bad parameters");
		return;
	}

	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);

	spdk_json_write_uint32(w, drive.cuts);
	spdk_jsonrpc_end_result(request, w);
}
SPDK_RPC_REGISTER("bdev_powercut_arm", rpc_arm, SPDK_RPC_RUNTIME)

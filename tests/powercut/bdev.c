/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Drives that lose power, for tests: "drive", "drive2" and "drive3". They complete requests in a
 * random order. At a cut, each write that no flush has covered is dropped, kept or torn at sectors,
 * in a random order; then the bdev is removed. Its medium stays, for the next bdev_powercut_create.
 * A drive can also rot: at a cut, one copy of some metadata pages then loses a bit. And it can
 * hang, fail, or have unreadable sectors.
 */
#include "spdk/bdev_module.h"
#include "spdk/crc32.h"
#include "spdk/env.h"
#include "spdk/rpc.h"
#include "spdk/util.h"

#define SECTOR 512
#define PAGE 4096
#define MEDIUM_BYTES (48UL << 20)
#define MAX_WRITES 65536
#define MAX_PENDING 4096
#define DRIVES 3
#define RUBBISH 0xa5

struct write {
	uint64_t offset, length, number;
	uint8_t data[];
};

struct faults {
	char *name;
	bool hangs, fails_reads, fails_writes, fails_flushes;
	bool is_pulled; /* it loses power, and cannot be made */
	bool stays_bad; /* otherwise a write mends the bad range */
	uint64_t bad_offset, bad_length;
};

static struct drive {
	uint8_t medium[MEDIUM_BYTES];
	uint8_t cached[MEDIUM_BYTES]; /* what reads see */
	struct write *unflushed[MAX_WRITES];
	size_t unflushed_count;
	uint64_t writes;
	struct spdk_bdev_io *pending[MAX_PENDING];
	size_t pending_count;
	uint32_t block_size, bytes;
	bool exists, powered, is_doomed;
	struct faults faults;
	struct spdk_bdev bdev;
} drives[DRIVES];

static char names[DRIVES][8] = { "drive", "drive2", "drive3" };

static struct {
	unsigned short random[3];
	/* Requests until the next cut, and from then until the one after; 0 is never. */
	uint32_t fuse, next_fuse, cuts;
	uint32_t lag; /* at the next cut, all drives but one go on for so many more */
	uint64_t lag_ends_at;
	bool stays_off; /* after a cut each drive counts as pulled */
	bool ignore_flush, rots, holds_trims;
	struct spdk_poller *poller;
} power;

static size_t below(size_t limit)
{
	return (size_t)nrand48(power.random) % limit;
}

/* NULL stands for the first. It frees the name. */
static struct drive *drive_named(char *name)
{
	int index = DRIVES - 1;

	while (index && !(name && strcmp(name, names[index]) == 0))
		index--;
	free(name);
	return &drives[index];
}

static void take_write(struct drive *drive, const struct spdk_bdev_io *io)
{
	uint64_t offset = io->u.bdev.offset_blocks * drive->block_size,
		 length = io->u.bdev.num_blocks * drive->block_size;
	struct write *write = malloc(sizeof(*write) + length);

	if (!write || drive->unflushed_count == MAX_WRITES)
		abort();
	*write = (struct write){ offset, length, ++drive->writes };
	if (io->type == SPDK_BDEV_IO_TYPE_WRITE)
		spdk_copy_iovs_to_buf(write->data, length, io->u.bdev.iovs, io->u.bdev.iovcnt);
	else
		memset(write->data, io->type == SPDK_BDEV_IO_TYPE_UNMAP ? RUBBISH : 0, length);
	memcpy(drive->cached + offset, write->data, length);
	drive->unflushed[drive->unflushed_count++] = write;
}

static void flush_up_to(struct drive *drive, uint64_t number)
{
	size_t kept = 0;

	for (size_t i = 0; i < drive->unflushed_count; i++) {
		struct write *write = drive->unflushed[i];

		if (write->number > number) {
			drive->unflushed[kept++] = write;
			continue;
		}
		memcpy(drive->medium + write->offset, write->data, write->length);
		free(write);
	}
	drive->unflushed_count = kept;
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
static void rot(struct drive *drive)
{
	static uint8_t *pages[MEDIUM_BYTES / PAGE];
	size_t count = 0;

	for (uint8_t *page = drive->medium; page < drive->medium + drive->bytes; page += PAGE) {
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

static void cut_power(struct drive *drive)
{
	for (size_t i = 0; i < drive->pending_count; i++) {
		if (changes_data(drive->pending[i]))
			take_write(drive, drive->pending[i]);
	}
	while (drive->unflushed_count) {
		size_t chosen = below(drive->unflushed_count), fate = below(3);
		struct write *write = drive->unflushed[chosen];

		for (uint64_t at = 0; at < write->length; at += drive->block_size) {
			if (fate == 1 || (fate == 2 && below(2)))
				memcpy(drive->medium + write->offset + at, write->data + at,
				       drive->block_size);
		}
		drive->unflushed[chosen] = drive->unflushed[--drive->unflushed_count];
		free(write);
	}
	if (power.rots)
		rot(drive);
	memcpy(drive->cached, drive->medium, drive->bytes);
	drive->powered = drive->is_doomed = false;
	drive->faults.is_pulled |= power.stays_off;
	spdk_bdev_unregister(&drive->bdev, NULL, NULL);
}

static void end_cut(void)
{
	for (struct drive *drive = drives; drive < drives + DRIVES; drive++) {
		if (drive->is_doomed)
			cut_power(drive);
	}
	power.cuts++;
	power.lag = 0;
	power.lag_ends_at = 0;
	power.fuse = power.next_fuse;
	power.next_fuse = 0;
}

static void burn_fuse(struct drive *first)
{
	if (!power.fuse)
		return;
	if (--power.fuse)
		return;
	if (power.lag_ends_at) {
		end_cut();
		return;
	}
	for (struct drive *drive = drives; drive < drives + DRIVES; drive++)
		drive->is_doomed = drive->powered;
	if (!power.lag) {
		end_cut();
		return;
	}
	cut_power(first);
	power.fuse = power.lag;
	power.lag_ends_at = spdk_get_ticks() + spdk_get_ticks_hz() / 20;
}

static bool is_refused(struct drive *drive, const struct spdk_bdev_io *io)
{
	struct faults *faults = &drive->faults;
	uint64_t offset = io->u.bdev.offset_blocks * drive->block_size;
	uint64_t end = offset + io->u.bdev.num_blocks * drive->block_size;
	bool is_bad = faults->bad_length && offset < faults->bad_offset + faults->bad_length &&
		      end > faults->bad_offset;

	if (io->type == SPDK_BDEV_IO_TYPE_READ)
		return faults->fails_reads || is_bad;
	if (io->type == SPDK_BDEV_IO_TYPE_FLUSH)
		return faults->fails_flushes;
	if (is_bad && !faults->stays_bad && !faults->fails_writes)
		faults->bad_length = 0;
	return faults->fails_writes;
}

static bool complete_one(struct drive *drive)
{
	if (!drive->pending_count || (drive->faults.hangs && drive->powered))
		return false;
	if (drive->powered)
		burn_fuse(drive);

	size_t chosen = below(drive->pending_count);
	struct spdk_bdev_io *io = drive->pending[chosen];

	if (power.holds_trims && io->type == SPDK_BDEV_IO_TYPE_UNMAP)
		return false;
	drive->pending[chosen] = drive->pending[--drive->pending_count];
	if (!drive->powered || is_refused(drive, io)) {
		spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_FAILED);
		return true;
	}

	/* A cache that is full writes itself out. A cut needs room for what is pending. */
	if (drive->unflushed_count >= MAX_WRITES - MAX_PENDING)
		flush_up_to(drive, drive->writes - MAX_WRITES / 2);
	if (changes_data(io))
		take_write(drive, io);
	else if (io->type == SPDK_BDEV_IO_TYPE_READ)
		spdk_copy_buf_to_iovs(io->u.bdev.iovs, io->u.bdev.iovcnt,
				      drive->cached + io->u.bdev.offset_blocks * drive->block_size,
				      io->u.bdev.num_blocks * drive->block_size);
	else if (!power.ignore_flush)
		flush_up_to(drive, *(uint64_t *)io->driver_ctx);
	spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_SUCCESS);
	return true;
}

static int complete_some(void *unused)
{
	int busy[DRIVES], count = 0;

	if (power.lag_ends_at && spdk_get_ticks() > power.lag_ends_at)
		end_cut();
	for (int i = 0; i < DRIVES; i++) {
		if (drives[i].pending_count)
			busy[count++] = i;
	}
	return count && complete_one(&drives[busy[count > 1 ? below(count) : 0]]);
}

/* For one reactor. A flush covers only the writes that had completed when it came. */
static void submit(struct spdk_io_channel *channel, struct spdk_bdev_io *io)
{
	struct drive *drive = io->bdev->ctxt;

	if (drive->pending_count == MAX_PENDING)
		abort();
	*(uint64_t *)io->driver_ctx = drive->writes;
	drive->pending[drive->pending_count++] = io;
}

static bool supports(void *context, enum spdk_bdev_io_type type)
{
	return type == SPDK_BDEV_IO_TYPE_READ || type == SPDK_BDEV_IO_TYPE_WRITE ||
	       type == SPDK_BDEV_IO_TYPE_FLUSH || type == SPDK_BDEV_IO_TYPE_UNMAP ||
	       type == SPDK_BDEV_IO_TYPE_WRITE_ZEROES;
}

static int destruct(void *context)
{
	((struct drive *)context)->exists = false;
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

static struct spdk_io_channel *get_channel(void *context)
{
	return spdk_get_io_channel(&power);
}

static int start(void)
{
	spdk_io_device_register(&power, create_channel, destroy_channel, 0, "powercut");
	power.poller = SPDK_POLLER_REGISTER(complete_some, NULL, 0);
	return 0;
}

static void stop(void)
{
	for (int i = 0; i < DRIVES; i++)
		flush_up_to(&drives[i], UINT64_MAX);
	spdk_poller_unregister(&power.poller);
	spdk_io_device_unregister(&power, NULL);
}

static int context_size(void)
{
	return sizeof(uint64_t);
}

static struct spdk_bdev_module module = {
	.name = "powercut", .module_init = start, .module_fini = stop, .get_ctx_size = context_size
};
SPDK_BDEV_MODULE_REGISTER(powercut, &module)

static void fill(struct drive *drive, uint32_t bytes, uint32_t block_size)
{
	flush_up_to(drive, UINT64_MAX);
	drive->bytes = bytes;
	drive->block_size = block_size;
	memset(drive->medium, RUBBISH, bytes);
	memset(drive->cached, RUBBISH, bytes);
}

struct medium {
	char *name, *image;
	uint32_t mib, block_size;
};

/* Gives the next bdev another medium: full of rubbish, or with the bytes of a file. */
static void rpc_insert(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		{ "name", offsetof(struct medium, name), spdk_json_decode_string, true },
		{ "image", offsetof(struct medium, image), spdk_json_decode_string, true },
		{ "mib", offsetof(struct medium, mib), spdk_json_decode_uint32, false },
		{ "block_size", offsetof(struct medium, block_size), spdk_json_decode_uint32,
		  false },
	};
	struct medium medium = { 0 };
	bool done = !spdk_json_decode_object(params, decoders, SPDK_COUNTOF(decoders), &medium) &&
		    medium.mib <= MEDIUM_BYTES >> 20;
	struct drive *drive = drive_named(medium.name);

	if (done)
		fill(drive, medium.mib << 20, medium.block_size);
	if (done && medium.image) {
		int fd = open(medium.image, O_RDONLY | O_CLOEXEC);

		done = fd >= 0 && read(fd, drive->medium, drive->bytes) == drive->bytes;
		memcpy(drive->cached, drive->medium, drive->bytes);
		if (fd >= 0)
			close(fd);
	}
	free(medium.image);
	spdk_jsonrpc_send_bool_response(request, done);
}
SPDK_RPC_REGISTER("bdev_powercut_insert", rpc_insert, SPDK_RPC_RUNTIME)

static const struct spdk_json_object_decoder file_decoders[] = {
	{ "name", offsetof(struct medium, name), spdk_json_decode_string, false },
	{ "image", offsetof(struct medium, image), spdk_json_decode_string, true },
};

/* Writes to a file what the drive reads as. */
static void rpc_save(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct medium medium = { 0 };

	spdk_json_decode_object(params, file_decoders, SPDK_COUNTOF(file_decoders), &medium);

	const struct drive *drive = drive_named(medium.name);
	int fd = medium.image ? open(medium.image, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;

	spdk_jsonrpc_send_bool_response(
		request, fd >= 0 && write(fd, drive->cached, drive->bytes) == drive->bytes);
	if (fd >= 0)
		close(fd);
	free(medium.image);
}
SPDK_RPC_REGISTER("bdev_powercut_save", rpc_save, SPDK_RPC_RUNTIME)

#define FAULT(member, type)                                                                        \
	{ #member, offsetof(struct faults, member), spdk_json_decode_##type, true }

/* Replaces the drive's faults. */
static void rpc_fault(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		FAULT(name, string),	   FAULT(hangs, bool),	       FAULT(fails_reads, bool),
		FAULT(fails_writes, bool), FAULT(fails_flushes, bool), FAULT(stays_bad, bool),
		FAULT(bad_offset, uint64), FAULT(bad_length, uint64),  FAULT(is_pulled, bool),
	};
	struct faults faults = { 0 };
	bool done = !spdk_json_decode_object(params, decoders, SPDK_COUNTOF(decoders), &faults);
	struct drive *drive = drive_named(faults.name);

	drive->faults = faults;
	if (faults.is_pulled && drive->powered)
		cut_power(drive);
	spdk_jsonrpc_send_bool_response(request, done);
}
SPDK_RPC_REGISTER("bdev_powercut_fault", rpc_fault, SPDK_RPC_RUNTIME)

static void rpc_create(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_bdev_fn_table functions = {
		.destruct = destruct,
		.submit_request = submit,
		.io_type_supported = supports,
		.get_io_channel = get_channel,
		.dump_info_json = describe,
		.write_config_json = write_config,
	};
	struct medium medium = { 0 };

	spdk_json_decode_object(params, file_decoders, SPDK_COUNTOF(file_decoders), &medium);
	free(medium.image);

	struct drive *drive = drive_named(medium.name);
	char *name = names[drive - drives];

	if (!drive->bytes)
		fill(drive, 24 << 20, SECTOR);
	if (!drive->exists && !drive->faults.is_pulled && !power.lag_ends_at) {
		drive->bdev = (struct spdk_bdev){ .ctxt = drive,
						  .name = name,
						  .product_name = name,
						  .write_cache = 1,
						  .blocklen = drive->block_size,
						  .blockcnt = drive->bytes / drive->block_size,
						  .module = &module,
						  .fn_table = &functions };
		drive->exists = drive->powered = spdk_bdev_register(&drive->bdev) == 0;
	}
	spdk_jsonrpc_send_bool_response(request, drive->powered);
}
SPDK_RPC_REGISTER("bdev_powercut_create", rpc_create, SPDK_RPC_RUNTIME)

/* Sets the fuses, and answers with the number of cuts so far. Without parameters, only answers. */
static void rpc_arm(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		{ "seed", offsetof(typeof(power), random), spdk_json_decode_uint16, false },
		{ "fuse", offsetof(typeof(power), fuse), spdk_json_decode_uint32, false },
		{ "next_fuse", offsetof(typeof(power), next_fuse), spdk_json_decode_uint32, false },
		{ "ignore_flush", offsetof(typeof(power), ignore_flush), spdk_json_decode_bool,
		  false },
		{ "holds_trims", offsetof(typeof(power), holds_trims), spdk_json_decode_bool,
		  true },
		{ "stays_off", offsetof(typeof(power), stays_off), spdk_json_decode_bool, true },
		{ "lag", offsetof(typeof(power), lag), spdk_json_decode_uint32, true },
		{ "rots", offsetof(typeof(power), rots), spdk_json_decode_bool, true },
	};

	if (params && spdk_json_decode_object(params, decoders, SPDK_COUNTOF(decoders), &power)) {
		spdk_jsonrpc_send_error_response(request, -EINVAL, "bad parameters");
		return;
	}

	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);

	spdk_json_write_uint32(w, power.cuts);
	spdk_jsonrpc_end_result(request, w);
}
SPDK_RPC_REGISTER("bdev_powercut_arm", rpc_arm, SPDK_RPC_RUNTIME)

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The input is a guest's RAM, and an in-flight log. Its ring is served as pvfsd would serve it, and
 * every buffer that would reach a volume must lie within that RAM.
 */
#include <stdlib.h>
#include <string.h>

#include "blk.h"

#define RING_ENTRIES 16
#define REGION 512 /* small, so that random addresses often hit, and often hit an edge */
#define REGIONS 3

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Each region is an allocation of its own, so that ASan sees any step outside. */
static void lay_out(struct guest_memory *memory, const uint8_t *data, size_t size)
{
	static const uint64_t places[REGIONS] = { 0, REGION, UINT64_MAX - REGION };

	memory->count = REGIONS;
	for (size_t i = 0; i < REGIONS; i++) {
		struct guest_region *region = &memory->regions[i];
		size_t left = size > i * REGION ? size - i * REGION : 0;

		*region = (struct guest_region){ .guest_addr = places[i],
						 .user_addr = places[i],
						 .size = REGION,
						 .host = calloc(1, REGION) };
		if (!region->host)
			abort();
		if (left)
			memcpy(region->host, data + i * REGION, left < REGION ? left : REGION);
	}
}

static void touch_buffers(const struct pvfs_io *io)
{
	static uint8_t sink[REGION];
	uint64_t total = 0;

	if (io->op != PVFS_OP_READ && io->op != PVFS_OP_WRITE)
		return;
	for (int i = 0; i < io->iov_count; i++) {
		if (io->op == PVFS_OP_READ)
			memset(io->iov[i].iov_base, 1, io->iov[i].iov_len);
		else
			memcpy(sink, io->iov[i].iov_base, io->iov[i].iov_len);
		total += io->iov[i].iov_len;
	}
	if (total != io->length)
		abort();
}

static void serve(struct ring *ring, uint16_t head)
{
	static const struct pvfs_volume_info info = { .serial = "pvfs-0123456789abcde" };
	struct iovec iov[8];
	struct ring_chain chain = { .iov = iov, .capacity = 8 };
	enum ring_walk_result result = ring_walk(ring, head, &chain);
	struct pvfs_io io;
	uint32_t written = 0;

	if (!chain.last_byte) {
		ring->fault = "no status";
		return;
	}
	ring_take(ring, head);
	if (result == RING_CHAIN_OK &&
	    blk_decode(&info, &chain, &io, &written, &(uint8_t){ 0 }) == BLK_SUBMIT)
		touch_buffers(&io);
	*chain.last_byte = 0;
	ring_complete(ring, head, written + 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct ring_layout layout = {
		.avail = 0, .desc = 48, .used = 304, .size = RING_ENTRIES, .event_indices = size & 1
	};
	static struct guest_memory memory;
	struct inflight_log *log = calloc(1, inflight_log_bytes(RING_ENTRIES));
	size_t log_bytes =
		size < inflight_log_bytes(RING_ENTRIES) ? size : inflight_log_bytes(RING_ENTRIES);
	struct ring ring = { 0 };
	uint16_t heads[4];

	if (!log)
		abort();
	memcpy(log, data, log_bytes);
	lay_out(&memory, data + log_bytes, size - log_bytes);

	if (!ring_attach(&ring, &memory, &layout, log)) {
		for (int turn = 0; turn < 8; turn++) {
			unsigned int count = ring_peek(&ring, heads, 4);

			for (unsigned int i = 0; i < count && !ring.fault; i++)
				serve(&ring, heads[i]);
			ring_publish(&ring);
		}
	}
	for (size_t i = 0; i < REGIONS; i++)
		free(memory.regions[i].host);
	free(log);
	return 0;
}

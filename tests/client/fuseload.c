/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * fuseload SOCKET: a polling virtio-fs client, on a share that has a file named "file". A server
 * ends with its client, so this one stays. For each line "read|write|lookup|getattr DEPTH SECONDS"
 * it prints a result, as JSON.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>

#include "frontend.h"

#define MAX_DEPTH 64
#define RING_SIZE 256
#define BLOCK 4096
#define WARM_UP_S 0.05
#define STALL_S 20

struct slot {
	struct fuse_in_header in;
	union {
		struct fuse_init_in init;
		struct fuse_open_in open;
		struct fuse_getattr_in getattr;
		struct fuse_read_in transfer;
		char name[8];
	};
	_Alignas(64) struct fuse_out_header out;
	union {
		struct fuse_entry_out entry;
		struct fuse_open_out opened;
	};
	_Alignas(BLOCK) uint8_t data[BLOCK];
};

static struct frontend frontend;
static struct slot *slots;
static uint16_t next_avail, next_used;
static uint64_t node = FUSE_ROOT_ID, handle, blocks, unique, kicks, chance;

static double now_s(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void describe(uint16_t *index, const void *buffer, size_t size, uint16_t flags)
{
	frontend.ring.desc[*index] =
		(struct vring_desc){ (uint64_t)((const uint8_t *)buffer - frontend.memory),
				     (uint32_t)size, flags, *index + 1 };
	++*index;
}

static size_t fill_argument(struct slot *slot, uint32_t opcode)
{
	switch (opcode) {
	case FUSE_INIT:
		slot->init =
			(struct fuse_init_in){ .major = 7, .minor = FUSE_KERNEL_MINOR_VERSION };
		return sizeof(slot->init);
	case FUSE_LOOKUP:
		memcpy(slot->name, "file", sizeof("file"));
		return sizeof("file");
	case FUSE_OPEN:
		slot->open = (struct fuse_open_in){ .flags = O_RDWR };
		return sizeof(slot->open);
	case FUSE_GETATTR:
		slot->getattr = (struct fuse_getattr_in){ 0 };
		return sizeof(slot->getattr);
	default:
		chance = chance * 6364136223846793005 + 1442695040888963407;
		slot->transfer = (struct fuse_read_in){ .fh = handle,
							.offset = (chance >> 32) % blocks * BLOCK,
							.size = BLOCK,
							.flags = O_RDWR };
		return sizeof(slot->transfer);
	}
}

static void enqueue(unsigned int number, uint32_t opcode)
{
	struct slot *slot = &slots[number];
	size_t size = sizeof(slot->in) + fill_argument(slot, opcode);
	uint16_t head = (uint16_t)(number * 3), index = head;

	slot->in = (struct fuse_in_header){
		.len = (uint32_t)size + (opcode == FUSE_WRITE ? BLOCK : 0),
		.opcode = opcode,
		.unique = ++unique,
		.nodeid = opcode == FUSE_LOOKUP ? FUSE_ROOT_ID : node,
	};
	describe(&index, &slot->in, size, VRING_DESC_F_NEXT);
	if (opcode == FUSE_WRITE)
		describe(&index, slot->data, BLOCK, VRING_DESC_F_NEXT);
	if (opcode == FUSE_READ) {
		describe(&index, &slot->out, sizeof(slot->out),
			 VRING_DESC_F_WRITE | VRING_DESC_F_NEXT);
		describe(&index, slot->data, BLOCK, VRING_DESC_F_WRITE);
	} else {
		describe(&index, &slot->out, sizeof(slot->out) + sizeof(slot->entry),
			 VRING_DESC_F_WRITE);
	}
	frontend.ring.avail->ring[next_avail++ % RING_SIZE] = head;
}

/* With event indices where they are offered: without, virtiofsd wants a kick for every request. */
static void publish(void)
{
	const struct vring *ring = &frontend.ring;
	uint16_t before = ring->avail->idx;

	vring_used_event(ring) = (uint16_t)(next_used - 1);
	__atomic_store_n(&ring->avail->idx, next_avail, __ATOMIC_SEQ_CST);
	if (frontend.has_event_indices ?
		    vring_need_event(__atomic_load_n(&vring_avail_event(ring), __ATOMIC_SEQ_CST),
				     next_avail, before) :
		    !(__atomic_load_n(&ring->used->flags, __ATOMIC_SEQ_CST) &
		      VRING_USED_F_NO_NOTIFY)) {
		eventfd_write(frontend.kick_fd, 1);
		kicks++;
	}
}

/* Keeps so many under way for so long, and returns the number that ended. */
static uint64_t run(uint32_t opcode, unsigned int depth, double seconds)
{
	const struct vring *ring = &frontend.ring;
	double end = now_s() + seconds;
	bool going = seconds > 0;
	uint64_t done = 0;

	for (unsigned int number = 0; number < depth; number++)
		enqueue(number, opcode);
	publish();
	for (unsigned int turns = 1; next_used != next_avail; turns++) {
		uint16_t used = __atomic_load_n(&ring->used->idx, __ATOMIC_ACQUIRE);

		if (turns % 1024 == 0)
			going = now_s() < end;
		if (turns % 1024 == 0 && !going && now_s() > end + STALL_S)
			errx(1, "requests were never completed");
		for (; next_used != used; next_used++, done++) {
			unsigned int number = ring->used->ring[next_used % RING_SIZE].id / 3;

			if (number >= depth || slots[number].out.error)
				errx(1, "a request failed");
			if (going)
				enqueue(number, opcode);
		}
		if (ring->avail->idx != next_avail)
			publish();
	}
	return done;
}

static void measure(char *line)
{
	const char *name = strsep(&line, " ");
	uint32_t opcode = strcmp(name, "read") == 0   ? FUSE_READ :
			  strcmp(name, "write") == 0  ? FUSE_WRITE :
			  strcmp(name, "lookup") == 0 ? FUSE_LOOKUP :
							FUSE_GETATTR;
	unsigned long depth = line ? strtoul(line, &line, 10) : 0;

	if (depth < 1 || depth > MAX_DEPTH)
		errx(2, "the depth is 1 to %d", MAX_DEPTH);
	run(opcode, (unsigned int)depth, WARM_UP_S);
	kicks = 0;

	double start = now_s();
	uint64_t done = run(opcode, (unsigned int)depth, strtod(line, NULL));

	printf("{\"iops\": %.1f, \"requests\": %lu, \"kicks\": %lu}\n",
	       (double)done / (now_s() - start), done, kicks);
	fflush(stdout);
}

int main(int argc, char **argv)
{
	char line[80];

	if (argc != 2)
		errx(2, "usage: fuseload SOCKET");
	frontend.is_share = true;
	frontend_open(&frontend, argv[1], RING_SIZE, MAX_DEPTH * sizeof(*slots));
	slots = (struct slot *)frontend.buffers;

	run(FUSE_INIT, 1, 0);
	run(FUSE_LOOKUP, 1, 0);
	node = slots->entry.nodeid;
	blocks = slots->entry.attr.size / BLOCK;
	if (!blocks)
		errx(1, "the file is empty");
	run(FUSE_OPEN, 1, 0);
	handle = slots->opened.fh;
	while (fgets(line, sizeof(line), stdin))
		measure(line);
	return 0;
}

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * ringload SOCKET read|write DEPTH SECONDS: 4 KiB random I/O from a polling client, as JSON.
 * Like a guest's driver, it writes each request's descriptors anew, and kicks only when asked to.
 */
#include <err.h>
#include <linux/virtio_blk.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>

#include "frontend.h"

#define BLOCK 4096
#define MAX_DEPTH 256
#define RING_SIZE 1024
#define WARM_UP_NS 200000000
#define STALL_NS 20000000000
#define MAX_SAMPLES (1 << 20)
/* Reading the clock for every request would make the client the limit. */
#define SAMPLE_EVERY 64

struct control {
	_Alignas(64) struct virtio_blk_outhdr header;
	uint8_t status;
};

struct load {
	struct frontend frontend;
	struct control *controls;
	uint32_t type;
	uint16_t next_avail, next_used;
	uint64_t random, submitted, completed, kicks;
	uint64_t started_ns[MAX_DEPTH]; /* 0 unless the request is a sample */
	uint32_t samples[MAX_SAMPLES];
	size_t sample_count;
};

static uint64_t now_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static uint64_t random_block(struct load *load)
{
	load->random = load->random * 6364136223846793005 + 1442695040888963407;
	return (uint64_t)((unsigned __int128)load->random * (load->frontend.capacity / BLOCK) >>
			  64);
}

static void enqueue(struct load *load, unsigned int slot)
{
	const struct frontend *frontend = &load->frontend;
	struct control *control = &load->controls[slot];
	uint64_t control_addr = (uint64_t)((uint8_t *)control - frontend->memory);
	uint64_t data_addr =
		(uint64_t)(frontend->buffers - frontend->memory) + (uint64_t)slot * BLOCK;
	uint16_t data_flags = load->type == VIRTIO_BLK_T_IN ? VRING_DESC_F_WRITE : 0;
	uint16_t head = (uint16_t)(slot * 3);
	struct vring_desc *desc = &frontend->ring.desc[head];

	control->header =
		(struct virtio_blk_outhdr){ load->type, 0, random_block(load) * (BLOCK / 512) };
	control->status = 0xff;
	desc[0] = (struct vring_desc){ control_addr, sizeof(control->header), VRING_DESC_F_NEXT,
				       head + 1 };
	desc[1] = (struct vring_desc){ data_addr, BLOCK, VRING_DESC_F_NEXT | data_flags, head + 2 };
	desc[2] = (struct vring_desc){ control_addr + offsetof(struct control, status), 1,
				       VRING_DESC_F_WRITE, 0 };
	frontend->ring.avail->ring[load->next_avail++ % RING_SIZE] = head;
	load->started_ns[slot] = load->submitted++ % SAMPLE_EVERY ? 0 : now_ns();
}

static void publish(struct load *load)
{
	const struct vring *ring = &load->frontend.ring;

	/* Sequentially consistent: the index is written before the flag is read. */
	__atomic_store_n(&ring->avail->idx, load->next_avail, __ATOMIC_SEQ_CST);
	if (!(__atomic_load_n(&ring->used->flags, __ATOMIC_SEQ_CST) & VRING_USED_F_NO_NOTIFY)) {
		eventfd_write(load->frontend.kick_fd, 1);
		load->kicks++;
	}
}

/* Checks what is complete, and submits anew in its place. Returns whether there was any. */
static bool turn(struct load *load, bool resubmit)
{
	const struct vring *ring = &load->frontend.ring;
	uint16_t used = __atomic_load_n(&ring->used->idx, __ATOMIC_ACQUIRE);

	if (used == load->next_used)
		return false;

	for (; load->next_used != used; load->next_used++, load->completed++) {
		unsigned int slot = ring->used->ring[load->next_used % RING_SIZE].id / 3;

		if (slot >= MAX_DEPTH || load->controls[slot].status != VIRTIO_BLK_S_OK)
			errx(1, "a request failed");
		if (load->started_ns[slot] && load->sample_count < MAX_SAMPLES)
			load->samples[load->sample_count++] =
				(uint32_t)(now_ns() - load->started_ns[slot]);
		if (resubmit)
			enqueue(load, slot);
	}
	if (resubmit)
		publish(load);
	return true;
}

/* Returns the time that it took. */
static uint64_t run_for(struct load *load, uint64_t duration_ns)
{
	uint64_t start = now_ns(), elapsed;

	do {
		for (int i = 0; i < 1024; i++)
			turn(load, true);
		elapsed = now_ns() - start;
	} while (elapsed < duration_ns);
	return elapsed;
}

static void drain(struct load *load)
{
	for (uint64_t start = now_ns(); load->completed < load->submitted; turn(load, false)) {
		if (now_ns() - start > STALL_NS)
			errx(1, "requests were never completed");
	}
}

static int compare(const void *left, const void *right)
{
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

	return (a > b) - (a < b);
}

int main(int argc, char **argv)
{
	static struct load load;
	long depth = argc == 5 ? strtol(argv[3], NULL, 10) : 0;

	if (depth < 1 || depth > MAX_DEPTH)
		errx(2, "usage: ringload SOCKET read|write DEPTH SECONDS");

	load.type = strcmp(argv[2], "write") == 0 ? VIRTIO_BLK_T_OUT : VIRTIO_BLK_T_IN;
	frontend_open(&load.frontend, argv[1], RING_SIZE,
		      MAX_DEPTH * (BLOCK + sizeof(struct control)));
	load.controls = (struct control *)(load.frontend.buffers + (size_t)MAX_DEPTH * BLOCK);
	for (unsigned int slot = 0; slot < depth; slot++)
		enqueue(&load, slot);
	publish(&load);
	run_for(&load, WARM_UP_NS);

	uint64_t before = load.completed;

	load.sample_count = 0;
	uint64_t elapsed = run_for(&load, (uint64_t)(strtod(argv[4], NULL) * 1e9));
	double iops = (double)(load.completed - before) * 1e9 / (double)elapsed;

	drain(&load);
	qsort(load.samples, load.sample_count, sizeof(*load.samples), compare);

	uint32_t median_ns = load.samples[load.sample_count / 2];
	uint32_t p99_ns = load.samples[load.sample_count * 99 / 100];

	printf("{\"iops\": %.0f, \"median_us\": %.3f, \"p99_us\": %.3f, ", iops, median_ns / 1e3,
	       p99_ns / 1e3);
	printf("\"requests\": %lu, \"kicks\": %lu}\n", load.completed, load.kicks);
	return 0;
}

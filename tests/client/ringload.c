/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * ringload SECONDS LOAD...: random I/O from one polling thread, and a JSON list of the results.
 * A load is read|write:KIB:DEPTH:SOCKET. One of depth 0 only attaches. After read or write, +odd
 * puts the buffers at odd addresses, and +whole allocates all of the client's RAM. +flush follows
 * each write with a flush, +idle gives the idle I/O class, and +paced sleeps 5 ms before each
 * request. Like a guest's driver, it writes descriptors anew, and kicks only when asked to.
 */
#include <err.h>
#include <linux/ioprio.h>
#include <linux/virtio_blk.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <time.h>

#include "frontend.h"

#define MAX_LOADS 1024
#define MAX_DEPTH 256
#define RING_SIZE 1024
#define WARM_UP_NS 200000000
#define PACE_NS 4800000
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
	uint32_t type, block, depth, sample_mask, shift, ioprio;
	bool flushes, is_paced;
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
	return (uint64_t)((unsigned __int128)load->random *
				  (load->frontend.capacity / load->block) >>
			  64);
}

static void enqueue(struct load *load, unsigned int slot)
{
	const struct frontend *frontend = &load->frontend;
	struct control *control = &load->controls[slot];
	uint64_t control_addr = (uint64_t)((uint8_t *)control - frontend->memory);
	uint64_t data_addr = (uint64_t)(frontend->buffers - frontend->memory) +
			     (uint64_t)slot * load->block + load->shift;
	uint16_t data_flags = load->type == VIRTIO_BLK_T_IN ? VRING_DESC_F_WRITE : 0;
	uint16_t head = (uint16_t)(slot * 3);
	struct vring_desc *desc = &frontend->ring.desc[head];
	bool is_flush = load->flushes && control->header.type == VIRTIO_BLK_T_OUT;

	if (load->is_paced)
		nanosleep(&(struct timespec){ .tv_nsec = PACE_NS }, NULL);
	control->header = (struct virtio_blk_outhdr){ load->type, load->ioprio,
						      random_block(load) * (load->block / 512) };
	if (is_flush)
		control->header = (struct virtio_blk_outhdr){ .type = VIRTIO_BLK_T_FLUSH };
	control->status = 0xff;
	desc[0] = (struct vring_desc){ control_addr, sizeof(control->header), VRING_DESC_F_NEXT,
				       head + 1 + is_flush };
	desc[1] = (struct vring_desc){ data_addr, load->block, VRING_DESC_F_NEXT | data_flags,
				       head + 2 };
	desc[2] = (struct vring_desc){ control_addr + offsetof(struct control, status), 1,
				       VRING_DESC_F_WRITE, 0 };
	frontend->ring.avail->ring[load->next_avail++ % RING_SIZE] = head;
	load->started_ns[slot] = load->submitted++ & load->sample_mask ? 0 : now_ns();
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

/* Checks what is complete, and submits anew in its place. */
static void turn(struct load *load, bool resubmit)
{
	const struct vring *ring = &load->frontend.ring;
	uint16_t used = __atomic_load_n(&ring->used->idx, __ATOMIC_ACQUIRE);

	if (used == load->next_used)
		return;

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
}

/* Returns the time that it took. */
static uint64_t run_for(struct load **loads, size_t count, uint64_t duration_ns)
{
	uint64_t start = now_ns(), elapsed;

	do {
		for (size_t turns = 0; turns < 1024; turns += count + !count) {
			for (size_t i = 0; i < count; i++)
				turn(loads[i], true);
		}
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

static struct load *open_load(char *words, bool alone)
{
	static uint64_t seed;
	struct load *load = calloc(1, sizeof(*load));
	const char *op = strsep(&words, ":"), *kib = strsep(&words, ":"),
		   *depth = strsep(&words, ":");

	if (!load || !words)
		errx(2, "a load is read|write:KIB:DEPTH:SOCKET");
	load->type = strstr(op, "write") ? VIRTIO_BLK_T_OUT : VIRTIO_BLK_T_IN;
	load->shift = strstr(op, "+odd") != NULL;
	load->block = (uint32_t)strtoul(kib, NULL, 10) << 10;
	load->depth = (uint32_t)strtoul(depth, NULL, 10);
	load->sample_mask = alone || load->depth > 1 ? SAMPLE_EVERY - 1 : 0;
	load->flushes = strstr(op, "+flush") != NULL;
	load->ioprio = strstr(op, "+idle") ? IOPRIO_CLASS_IDLE << IOPRIO_CLASS_SHIFT : 0;
	load->is_paced = strstr(op, "+paced") != NULL;
	if (load->is_paced)
		load->sample_mask = 0;
	load->random = seed++;
	if (load->depth > MAX_DEPTH || !load->block)
		errx(2, "the depth is at most %d, and the size at least 1", MAX_DEPTH);

	load->frontend.preallocates = strstr(op, "+whole") != NULL;
	frontend_open(&load->frontend, words, RING_SIZE,
		      (load->depth + 1) * (load->block + sizeof(struct control)));
	load->controls = (struct control *)(load->frontend.buffers +
					    (size_t)(load->depth + 1) * load->block);
	return load;
}

static void report(struct load *load, double seconds, uint64_t measured)
{
	qsort(load->samples, load->sample_count, sizeof(*load->samples), compare);

	uint32_t median_ns = load->samples[load->sample_count / 2];
	uint32_t p99_ns = load->samples[load->sample_count * 99 / 100];

	printf("{\"iops\": %.1f, \"median_us\": %.3f, \"p99_us\": %.3f, ",
	       (double)measured / seconds, median_ns / 1e3, p99_ns / 1e3);
	printf("\"requests\": %lu, \"kicks\": %lu}", load->completed, load->kicks);
}

int main(int argc, char **argv)
{
	static struct load *loads[MAX_LOADS];
	static uint64_t measured[MAX_LOADS];
	struct rlimit files;
	size_t count = 0;

	if (argc < 3 || argc > MAX_LOADS)
		errx(2, "usage: ringload SECONDS LOAD...");
	/* Each load has four descriptors, and a login's soft limit is 1,024. */
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	for (int i = 2; i < argc; i++) {
		loads[count] = open_load(argv[i], argc == 3);
		count += loads[count]->depth > 0;
	}
	for (size_t i = 0; i < count; i++) {
		for (unsigned int slot = 0; slot < loads[i]->depth; slot++)
			enqueue(loads[i], slot);
		publish(loads[i]);
	}

	uint64_t duration_ns = (uint64_t)(strtod(argv[1], NULL) * 1e9);

	run_for(loads, count, duration_ns < WARM_UP_NS ? duration_ns : WARM_UP_NS);
	for (size_t i = 0; i < count; i++) {
		measured[i] = loads[i]->completed;
		loads[i]->sample_count = 0;
	}

	double seconds = (double)run_for(loads, count, duration_ns) / 1e9;

	for (size_t i = 0; i < count; i++)
		measured[i] = loads[i]->completed - measured[i];
	for (size_t i = 0; i < count; i++) {
		size_t sample_count = loads[i]->sample_count;

		drain(loads[i]);
		loads[i]->sample_count = sample_count;
		printf(i ? ", " : "[");
		report(loads[i], seconds, measured[i]);
	}
	puts(count ? "]" : "[]");
	return 0;
}

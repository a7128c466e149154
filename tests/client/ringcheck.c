/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * ringcheck SOCKET: writes 1 MiB in several shapes, flushes and reads each back, where the tests'
 * Python cannot run. It leaves the disk's MiB number N filled with the byte N + 1.
 */
#include <err.h>
#include <linux/virtio_blk.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "frontend.h"

#define MIB (1U << 20)
#define PATIENCE_MS 60000

struct shape {
	uint32_t pieces, shift;
};

static void run(const struct frontend *frontend, uint32_t type, uint64_t offset, struct shape shape)
{
	const struct vring *ring = &frontend->ring;
	uint64_t base = (uint64_t)(frontend->buffers - frontend->memory);
	struct virtio_blk_outhdr header = { type, 0, offset / 512 };
	uint16_t flags = VRING_DESC_F_NEXT | (type == VIRTIO_BLK_T_IN ? VRING_DESC_F_WRITE : 0);
	uint16_t count = 1, index = ring->avail->idx;

	memcpy(frontend->buffers, &header, sizeof(header));
	frontend->buffers[sizeof(header)] = 0xff;
	ring->desc[0] = (struct vring_desc){ base, sizeof(header), VRING_DESC_F_NEXT, 1 };
	for (uint64_t i = 0; i < shape.pieces; i++, count++) {
		uint32_t size = MIB / shape.pieces;

		ring->desc[count] = (struct vring_desc){ base + MIB + shape.shift + i * size, size,
							 flags, count + 1 };
	}
	ring->desc[count] = (struct vring_desc){ base + sizeof(header), 1, VRING_DESC_F_WRITE, 0 };
	ring->avail->ring[index++ % ring->num] = 0;
	__atomic_store_n(&ring->avail->idx, index, __ATOMIC_RELEASE);

	for (int waited = 0; __atomic_load_n(&ring->used->idx, __ATOMIC_ACQUIRE) != index;
	     waited++) {
		if (waited == PATIENCE_MS)
			errx(1, "no answer");
		usleep(1000);
	}
	if (frontend->buffers[sizeof(header)] != VIRTIO_BLK_S_OK)
		errx(1, "request %u failed, in %u pieces shifted by %u", type, shape.pieces,
		     shape.shift);
}

int main(int argc, char **argv)
{
	static const struct shape shapes[] = {
		{ 1, 0 }, { 256, 0 }, { 8, 512 }, { 256, 512 }, { 1, 1 }
	};
	struct frontend frontend = { .preallocates = true };

	if (argc != 2)
		errx(2, "usage: ringcheck SOCKET");
	frontend_open(&frontend, argv[1], 512, 3UL * MIB);

	for (size_t i = 0; i < sizeof(shapes) / sizeof(*shapes); i++) {
		uint8_t *data = frontend.buffers + MIB + shapes[i].shift;

		memset(data, (int)i + 1, MIB);
		run(&frontend, VIRTIO_BLK_T_OUT, i * MIB, shapes[i]);
		run(&frontend, VIRTIO_BLK_T_FLUSH, 0, (struct shape){ 0 });
		memset(data, 0, MIB);
		run(&frontend, VIRTIO_BLK_T_IN, i * MIB, shapes[i]);
		if (data[0] != i + 1 || memcmp(data, data + 1, MIB - 1) != 0)
			errx(1, "shape %zu read back wrong", i);
	}
	return 0;
}

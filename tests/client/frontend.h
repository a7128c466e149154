/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A vhost-user front end with one polled queue, for load on any back end. It keeps to
 * SET_MEM_TABLE, because SPDK's vhost has no memory slots. Any failure ends the process.
 */
#pragma once

#include <linux/virtio_ring.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct frontend {
	/* The caller sets these two. */
	bool is_share;	   /* virtio-fs, and not virtio-blk */
	bool preallocates; /* all of its RAM */
	bool has_event_indices;
	int socket, memory_fd, kick_fd, call_fd;
	uint8_t *memory; /* guest address 0 */
	size_t memory_size;
	uint8_t *buffers; /* the caller's part of it, aligned to a page */
	struct vring ring;
	uint64_t capacity; /* in bytes */
};

void frontend_open(struct frontend *frontend, const char *path, unsigned int ring_size,
		   size_t buffer_bytes);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A device's shared memory region: a window in the guest's address space, into which the front end
 * maps chunks of files for us. It serves one client, and is not reused for another.
 *
 * QEMU makes each chunk a region of guest memory. It tells us of that, or stops the device, from
 * the thread that would also answer these calls, and waits until our queues have drained. So no
 * request in flight may wait for one of them. One thread makes them all.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* What Linux maps at a time. */
#define VHOST_WINDOW_CHUNK_SHIFT 21
#define VHOST_WINDOW_CHUNK (UINT64_C(1) << VHOST_WINDOW_CHUNK_SHIFT)

/* A PCI BAR's size is a power of two, and the next would leave none of QEMU's 512 slots for RAM. */
#define VHOST_WINDOW_MAX_CHUNKS 256

struct vhost_window {
	uint64_t size;

	/* The server's thread sets these. */
	atomic_int channel;  /* -1 until the front end has asked for the window */
	atomic_bool started; /* the front end has not stopped the device */
};

/*
 * These return 0; -EAGAIN if the device is stopped, and nothing was done; or -EIO.
 *
 * The chunk must be free, and lie wholly in the file. The caller keeps `fd`, which must be open for
 * writing: QEMU 11.1 maps a chunk writable whatever it is asked. On success the guest can see it.
 */
int vhost_window_map(struct vhost_window *window, unsigned int chunk, int fd, uint64_t offset);
int vhost_window_unmap(struct vhost_window *window, unsigned int chunk);

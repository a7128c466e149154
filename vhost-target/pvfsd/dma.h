/* SPDX-License-Identifier: BSD-3-Clause */
/* Whether a PCI drive reaches a client's buffers itself, or they are copied. */
#pragma once

#include "guest_memory.h"
#include "pvfs/io.h"
#include "ram_file.h"

/* The RAM of one volume's client. The port's thread makes the calls that take it. */
struct dma_client {
	_Atomic enum pvfs_dma *state; /* where it is published */
	void (*log)(void *context, const char *format, ...) __attribute__((format(printf, 2, 3)));
	void *log_context;

	struct dma_hold *holds;
	unsigned int hold_count;
	LIST_ENTRY(dma_client) link; /* while it has holds */
};

/* For the application thread. Stop with no client left, and before the reactors. */
int dma_start(void);
void dma_stop(void);

/* Returns NULL, or the reason for refusing. */
const char *dma_add_region(struct dma_client *client, struct guest_region *region, int fd);

/*
 * A front end changes a region by removing it and adding it again. So a file stays pinned without a
 * region, until the second call.
 */
void dma_remove_region(struct dma_client *client, const struct guest_region *region);
void dma_release_unused(struct dma_client *client);

/*
 * On a reactor, for a read or write with buffers in `memory`. If the drive reaches the very pages
 * that the guest has there, this points the buffers at them, and returns their file for dma_end().
 * Otherwise it returns NULL.
 */
struct ram_file *dma_begin(const struct guest_memory *memory, unsigned int reactor,
			   struct pvfs_io *io);

/* False if the file's memory has vanished meanwhile. */
static inline bool dma_end(struct ram_file *file, unsigned int reactor)
{
	_Atomic uint64_t *requests = &file->reactors[reactor].requests;
	bool lost = file->wire.lost;

	atomic_store_explicit(requests, *requests - 1, memory_order_release);
	return !lost;
}

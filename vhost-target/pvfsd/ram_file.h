/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The files that hold guests' RAM, and the thread that pins them for PCI drives.
 *
 * A file is pinned once, for all the volumes of its guest, and only while all of it is allocated.
 * Pinning then takes no memory from the host, and memory that a guest gives back is let go. The
 * thread works on each file in turn, a piece at a time. Requests are copied meanwhile.
 */
#pragma once

#include "pvfs/counters.h"
#include "spdk/queue.h"
#include "spdk/util.h"
#include "tripwire.h"

enum ram_file_stage {
	RAM_FILE_UNPINNED,
	RAM_FILE_PINNING,
	RAM_FILE_PINNED,
	RAM_FILE_DRAINING,
	RAM_FILE_UNPINNING,
};

struct ram_file {
	/* While this is PVFS_DMA_DIRECT, a reactor may use `wire` for a request that it counts. */
	_Atomic enum pvfs_dma dma;
	struct tripwire wire;

	/* Fixed. */
	int fd;
	dev_t device;
	ino_t inode;
	size_t size, page_size;
	bool on_disk;

	/* The thread's. */
	enum ram_file_stage stage;
	size_t pinned; /* bytes, from the start */
	bool stuck;    /* in the IOMMU */
	unsigned int attempts;
	time_t next_attempt;

	/* Under the lock. */
	unsigned int users;
	bool dropped; /* by the thread, for the last user to free */
	TAILQ_ENTRY(ram_file) link;

	struct {
		_Atomic uint64_t requests;
	} __attribute__((aligned(SPDK_CACHE_LINE_SIZE))) reactors[];
};

/* The thread calls `changed` after any file's `dma` has changed. Stop with no file left. */
int ram_files_start(void (*changed)(void));
void ram_files_stop(void);

/* The caller keeps `fd`, and `found` is its fstat(). NULL if memory or descriptors are out. */
struct ram_file *ram_file_get(int fd, const struct stat *found, size_t page_size, bool on_disk);

/* With no request of the caller's under way. The last user waits here until it is unpinned. */
void ram_file_put(struct ram_file *file);

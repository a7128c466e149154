/* SPDX-License-Identifier: BSD-3-Clause */
/* A device, and a thread's way to it: the state that this folder's files share. */
#pragma once

#include "io/buffers.h"
#include "io/layer.h"
#include "io/mailbox.h"
#include "medium.h"
#include "spdk/bdev_module.h"

struct pvfs_device {
	struct layer layer;
	struct spdk_bdev_desc *desc;
	struct spdk_bdev *bdev;
	uint64_t size;
	uint32_t block_size, block_shift;
	uint32_t alignment;	  /* of buffers */
	struct file_worker *file; /* for a MEDIUM_FILE */
	struct lease *lease;	  /* for a remote one */
	enum medium_kind medium;
	bool stacked; /* other bdevs lie above the medium, and may shift offsets */
	bool is_null, is_nvme, is_uring;
	bool has_volatile_cache; /* so each change is flushed: see change.h */
	bool can_discard;
	atomic_bool copies_all; /* as if each request said so */
	struct pci_drive pci;
	atomic_bool removed;
	atomic_bool is_given_up; /* by its mirror, so that nothing is sent again */
	atomic_uint resets; /* of its NVMe controller, as far as the program tells us of them */
	char nvme_name[MEDIUM_NVME_NAME_SIZE];
	LIST_ENTRY(pvfs_device) link;

	/* The application thread's, so that one of a PCI drive's queues is always ours. */
	struct spdk_io_channel *held_queue;
	spdk_bdev_event_cb_t on_event;
	void *event_context;
	char medium_name[PVFS_DEVICE_NAME_MAX + 1];
};

/* bounce.c's part of a channel. */
struct bounce {
	struct io_queue waiting; /* those with pieces left to start */
	struct bounce_piece *free;
	struct buffer_share buffers;
	bool starting;
};

struct pvfs_device_channel {
	struct layer_channel layer;
	const struct pvfs_device *device;
	struct spdk_io_channel *base;
	unsigned int *in_base; /* one of the thread's `pvfs_waits` */
	struct bounce bounce;
	struct mailbox from_file;
	io_stack failed; /* to be tried again */
	struct spdk_poller *retry_timer;
	unsigned int interruptions; /* grows whenever a reset may have happened */
	uint64_t unanswered_since;  /* in ticks; 0 once the drive has answered again */
	unsigned int flushed_turn;  /* its lease's, as of `has_flushed` */
	bool has_flushed, refuses_write_zeroes;
	struct pvfs_io flush;	       /* to a drive, one at a time */
	struct pvfs_io *flushing;      /* the requests that it serves */
	struct pvfs_io *next_flushing; /* those that came too late for it */
};

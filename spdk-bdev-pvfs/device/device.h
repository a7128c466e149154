/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A claimed base bdev, made to behave the same on every medium: flushes arrive, nothing blocks a
 * reactor, and buffers may be cut anywhere.
 */
#pragma once

#include "bounce.h"
#include "medium.h"
#include "spdk/bdev_module.h"
#include "support/mailbox.h"

struct pvfs_device {
	struct spdk_bdev_desc *desc;
	struct spdk_bdev *bdev;
	uint64_t size;
	uint32_t block_size, block_shift;
	uint32_t alignment;	  /* of buffers */
	struct file_worker *file; /* for a MEDIUM_FILE */
	struct lease *lease;	  /* for a remote one */
	enum medium_kind medium;
	bool stacked; /* other bdevs lie above the medium, and may shift offsets */
	bool needs_dma, is_nvme;
	bool can_discard;
	char medium_name[PVFS_DEVICE_NAME_MAX + 1];
};

/* A thread's way to a device. */
struct pvfs_device_channel {
	const struct pvfs_device *device;
	struct spdk_io_channel *base;
	struct bounce bounce;
	struct mailbox from_file;
	io_stack failed; /* to be tried again */
	struct spdk_poller *retry_timer;
	struct pvfs_io flush;	       /* to a drive, one at a time */
	struct pvfs_io *flushing;      /* the requests that it serves */
	struct pvfs_io *next_flushing; /* those that came too late for it */
};

struct device_options {
	const char *bdev_name;
	bool read_only;
	bool may_be_remote;
	bool is_new; /* it was not in use before */
	struct spdk_bdev_module *claimant;
	spdk_bdev_event_cb_t on_event;
	void *event_context;
};

/* Both are for fibers. */
int device_open(struct pvfs_device *device, const struct device_options *options,
		struct pvfs_error *error);
void device_close(struct pvfs_device *device);

/* How flushes are done, in a word: "none", "fdatasync" or "device". */
const char *device_flush_method(const struct pvfs_device *device);

int device_channel_open(struct pvfs_device_channel *channel, const struct pvfs_device *device);
void device_channel_close(struct pvfs_device_channel *channel);

/* The range is whole blocks within the device, and not empty except for a flush. */
void device_submit(struct pvfs_device_channel *channel, struct pvfs_io *io);

/* The same for a fiber, which waits for the result. */
int device_do(struct pvfs_device_channel *channel, enum pvfs_op op, uint64_t offset,
	      uint64_t length, void *buffer);

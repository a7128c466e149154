/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A claimed base bdev, made to behave the same on every medium: flushes arrive, nothing blocks a
 * reactor, and buffers may be cut anywhere.
 */
#pragma once

#include "channel.h"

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

/* Adds the members of a listing that say how it is flushed. */
void device_describe(const struct pvfs_device *device, struct spdk_json_write_ctx *w);

int device_channel_open(struct pvfs_device_channel *channel, const struct pvfs_device *device);
void device_channel_close(struct pvfs_device_channel *channel);

/* The range is whole blocks within the device, and not empty except for a flush. */
void device_submit(struct pvfs_device_channel *channel, struct pvfs_io *io);

/* The same for a fiber, which waits for the result. */
int device_do(struct pvfs_device_channel *channel, enum pvfs_op op, uint64_t offset,
	      uint64_t length, void *buffer);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The lowest layer: a claimed base bdev, made to behave the same on every medium: flushes arrive,
 * nothing blocks a reactor, and buffers may be cut anywhere.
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

/* Reads its size again, after its bdev has grown. */
void device_follow_size(struct pvfs_device *device);

/* See pvfs_volume_info. */
uint64_t device_disk_sequence(const struct pvfs_device *device);

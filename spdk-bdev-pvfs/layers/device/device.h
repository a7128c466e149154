/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The lowest layer: a claimed base bdev, made to behave the same on every medium: flushes arrive,
 * nothing blocks a reactor, and buffers may be cut anywhere.
 */
#pragma once

#include "channel.h"
#include "traits.h"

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

struct drive_traits device_traits(const struct pvfs_device *device);

/* A hole in a file is space that its file system may give to another, so a file does not. */
bool device_wants_trims(const struct pvfs_device *device);

/* Reads its size again, after its bdev has grown. */
void device_follow_size(struct pvfs_device *device);

/* See pvfs_volume_info. */
uint64_t device_disk_sequence(const struct pvfs_device *device);

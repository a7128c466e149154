/* SPDX-License-Identifier: BSD-3-Clause */
/* A volume that is online: its bdev, its way to storage and its front end. */
#pragma once

#include "pool/pool.h"
#include "pvfs/volume.h"
#include "vm.h"

/* Its address is also its SPDK io_device, whose channels are `struct volume_channel`. */
struct pvfs_volume {
	struct pvfs_volume_info info;
	struct pool_disk *disk;	   /* in a pool, */
	struct pvfs_device device; /* or else all of this */
	struct spdk_bdev bdev;
	struct flow *flow;
	void *port; /* the front end's, while it serves the volume */
	struct waiter unregistered;
};

struct volume_channel {
	const struct pvfs_volume *volume;
	struct sched_queue *queue; /* in `flow` */
	struct pvfs_thread_counters *counters;
	struct spdk_io_channel *flow, *pool;
	struct pvfs_device_channel device;
};

/* What it points to outlives the volume. */
struct volume_options {
	const char *name;
	struct vm *vm;
	struct pvfs_counters *counters;
	const char *drive; /* the physical device's name, or NULL for its medium's */
	struct spdk_uuid uuid;
	uint32_t block_size; /* 0 follows the device */
	bool read_only;
	struct pool_disk *disk; /* or NULL, for `base` */
	struct device_options base;
};

extern struct spdk_bdev_module pvfs_module;

/* volume.c. The first two are for fibers; closing waits for the guest's requests. */
struct pvfs_volume *volume_open(const struct volume_options *options, struct pvfs_error *error);
void volume_close(struct pvfs_volume *volume);
void volume_grown(struct pvfs_volume *volume, uint64_t size);
bool volume_in_use(const struct pvfs_volume *volume);
int volume_allow(const struct pvfs_volume *volume, const struct pvfs_grant *grant,
		 struct pvfs_error *error);
const struct pvfs_device *volume_device(const struct pvfs_volume *volume);
/* Adds the members of a listing that only an online volume has. */
void volume_describe(const struct pvfs_volume *volume, struct spdk_json_write_ctx *w);
void volume_serial(const struct spdk_uuid *uuid, char serial[PVFS_SERIAL_LENGTH + 1]);
void volume_remote_uuid(const struct spdk_bdev *base, struct spdk_uuid *uuid);
/* The block size that a volume on the device gets if it asks for `wanted`, or 0. */
uint32_t volume_block_size(const struct pvfs_device *device, uint32_t wanted,
			   struct pvfs_error *error);

/* io.c */
int volume_channel_create(void *volume, void *channel);
void volume_channel_destroy(void *volume, void *channel);

/* bdev.c */
int volume_register_bdev(struct pvfs_volume *volume);

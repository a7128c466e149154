/* SPDX-License-Identifier: BSD-3-Clause */
/* Volumes, as the rest of the module sees them. For the application thread, except io.c. */
#pragma once

#include "device/device.h"
#include "pvfs/volume.h"
#include "vm.h"

/* Its address is also its SPDK io_device, whose channels are `struct volume_channel`. */
struct pvfs_volume {
	struct pvfs_volume_info info;
	struct pvfs_device device;
	struct spdk_bdev bdev;
	struct vm *vm;
	void *port; /* the front end's, while it serves the volume */
	TAILQ_ENTRY(pvfs_volume) link;
};

struct volume_channel {
	const struct pvfs_volume *volume;
	struct pvfs_device_channel device;
};

struct volume_options {
	char *name;
	char *vm;
	char *base_bdev;
	struct vm_policy policy;
	uint32_t block_size; /* 0 follows the base */
	bool read_only;
	struct spdk_uuid uuid; /* all zeros makes a new one */
};

/* `error` is NULL on success. Neither pointer outlives the call. */
typedef void (*volume_done_fn)(void *context, const struct pvfs_volume *volume,
			       const struct pvfs_error *error);

/* volume.c */
void volume_create(const struct volume_options *options, volume_done_fn done, void *context);
void volume_delete(const char *name, volume_done_fn done, void *context);
struct pvfs_volume *volume_find(const char *name);
struct pvfs_volume *volume_next(const struct pvfs_volume *previous); /* NULL gives the first */
void volume_describe(const struct pvfs_volume *volume, struct spdk_json_write_ctx *w);
/* The members that construct_pvfs_bdev needs to make the volume again. */
void volume_write_options(const struct pvfs_volume *volume, struct spdk_json_write_ctx *w);
/* Frees a volume whose bdev is going, and then calls spdk_bdev_destruct_done(). */
void volume_destruct(struct pvfs_volume *volume);

/* io.c */
int volume_channel_create(void *volume, void *channel);
void volume_channel_destroy(void *volume, void *channel);

/* bdev.c */
extern struct spdk_bdev_module pvfs_module;
int volume_register_bdev(struct pvfs_volume *volume);

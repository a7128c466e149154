/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing a volume: its bdev, its way to storage and its front end. */
#pragma once

#include "state.h"
#include "vm.h"

/* What a pool gives a volume. */
struct volume_in_pool {
	struct layer *layer;
	const struct drive_traits *traits;
	uint64_t size, disk_sequence;
	const atomic_bool *is_held; /* while it is true, new changes wait */
};

/* The VM's name, the tenant, the counters, the layer and its traits outlive the volume. */
struct volume_options {
	const char *name;
	const char *vm;
	struct sched_vm *tenant; /* that is charged for its requests */
	struct pvfs_counters *counters;
	const char *drive; /* the physical device's name, or NULL for its medium's */
	struct spdk_uuid uuid;
	uint32_t block_size; /* 0 follows the device */
	bool read_only;
	const struct volume_in_pool *in_pool; /* or NULL, for `base` */
	struct device_options base;
};

/* The first two are for fibers; closing waits for the guest's requests. */
struct pvfs_volume *volume_open(const struct volume_options *options, struct pvfs_error *error);
void volume_close(struct pvfs_volume *volume);
void volume_grown(struct pvfs_volume *volume, uint64_t size);

/* Whether this program's volumes have sockets, as a reading and a pause need. */
bool volumes_have_sockets(void);
/* Without sockets, a move closes it and opens it again. */
int volume_check_movable(const struct pvfs_volume *volume, struct pvfs_error *error);

/*
 * For fibers. While it is paused, a volume has no requests and no channels, and can be put on
 * another pool. It then owns `dispatcher`, which is open over that pool's layer.
 */
int volume_pause(struct pvfs_volume *volume, struct pvfs_error *error);
void volume_rebase(struct pvfs_volume *volume, const struct volume_in_pool *in_pool,
		   const struct dispatcher *dispatcher);
void volume_resume(struct pvfs_volume *volume);

bool volume_in_use(const struct pvfs_volume *volume);
int volume_allow(const struct pvfs_volume *volume, const struct pvfs_grant *grant,
		 struct pvfs_error *error);
/* Adds the members of a listing that only an online volume has. */
void volume_describe(const struct pvfs_volume *volume, struct spdk_json_write_ctx *w);
void volume_serial(const struct spdk_uuid *uuid, char serial[PVFS_SERIAL_LENGTH + 1]);
void volume_remote_uuid(const struct spdk_bdev *base, struct spdk_uuid *uuid);
uint32_t volume_default_block_size(const struct drive_traits *traits);

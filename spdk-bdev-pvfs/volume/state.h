/* SPDX-License-Identifier: BSD-3-Clause */
/* A volume that is online: the state that this folder's files share. */
#pragma once

#include "dispatch.h"
#include "io/mailbox.h"
#include "layers/device/device.h"

/* Its address is also its SPDK io_device, whose channels are `struct volume_channel`. */
struct pvfs_volume {
	struct pvfs_volume_info info;
	struct dispatcher dispatcher;
	const struct drive_traits *traits; /* its pool's, or else its own */
	struct drive_traits own_traits;
	struct pvfs_device own_device; /* zeros in a pool */
	struct spdk_bdev bdev;
	void *port;		    /* the front end's, while it serves the volume */
	const atomic_bool *is_held; /* or NULL */
	atomic_uint channels;
	struct waiter unregistered;
};

struct volume_channel {
	const struct pvfs_volume *volume;
	struct dispatch_channel *dispatch;
	/* Changes wait here, since after the scheduler they would take up their priority's bound.
	 */
	const atomic_bool *is_held;
	struct io_queue held;
	struct spdk_poller *timer;
};

/* SPDX-License-Identifier: BSD-3-Clause */
/* A volume's vhost-user-blk socket: pvfsd's front end for the bdev module. */
#pragma once

#include <stdatomic.h>

#include "device.h"
#include "dma.h"
#include "gate.h"
#include "pause.h"
#include "pvfs/volume.h"
#include "spdk/thread.h"
#include "spdk/util.h"

/* What a port has on one reactor. Only that reactor writes it, except for `queues`. */
struct port_lane {
	struct spdk_io_channel *channel;
	unsigned int in_flight;
	atomic_uint queues;
	bool eligible; /* for rings; the port's thread's */
	struct pvfs_thread_counters *counters;
} __attribute__((aligned(SPDK_CACHE_LINE_SIZE)));

/* Made and freed on the application thread. In between, `thread` runs `server`. */
struct port {
	struct pvfs_volume *volume;
	const struct pvfs_volume_info *info;
	struct spdk_bdev_desc *desc;
	struct vhost_device device;
	struct vhost_server *server;
	pthread_t thread;
	char *path;
	struct gate gate;
	struct pause pause;
	struct dma_client dma; /* only for a PCI drive */
	atomic_bool migrating; /* its guest, away from this host */
	_Atomic time_t log_minute;
	atomic_uint log_lines; /* in that minute */
	TAILQ_ENTRY(port) link;
	struct port_lane lanes[];
};

/* From now on every new volume gets a socket in `directory`, which must outlive the ports. */
void ports_start(const char *directory);

/* Disconnects every client once its requests have finished, and then calls `done`. */
void ports_stop(spdk_msg_fn done);

/* Names the volume and its VM, and drops lines past a few a minute. For any thread. */
void port_log(void *port, const char *format, ...) __attribute__((format(printf, 2, 3)));

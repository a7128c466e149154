/* SPDX-License-Identifier: BSD-3-Clause */
/* What a virtio device gives the vhost-user server, and the queues that it gets in return. */
#pragma once

#include "message.h"
#include "ring.h"
#include "window.h"

/* A queue's index has 8 bits in some messages. */
#define VHOST_MAX_QUEUES 256

/* From start_queue() until stop_queue() returns, the device owns `ring`, and nothing else changes.
 */
struct vhost_queue {
	struct ring ring;
	unsigned int index;
	uint64_t features; /* as negotiated */
	int kick_fd;	   /* see `reads_kicks`; or -1 */
	int call_fd;	   /* interrupts the guest, or -1 */
	int error_fd;	   /* tells the front end of a ring's fault, or -1 */
	uint16_t *mark;	   /* in the guest's RAM, or NULL: see migration.c */
	void *device_data;
};

/* Before the first request that the device takes after start_queue(). */
void vhost_queue_mark_busy(const struct vhost_queue *queue);

#define VHOST_MAX_HOST_TAG 0x3fff

struct vhost_arrival {
	enum {
		VHOST_GUEST_NEW,       /* or handed over in order by another server */
		VHOST_GUEST_RETURNING, /* it has been served here already */
		VHOST_GUEST_STALE,     /* it left a server that had died or lost its disk */
	} how;
	uint16_t from; /* for one that was handed over: the tag of the host that had its disk, or 0
			*/
};

/* All are called on the server's thread, and may block: they delay only their own client. */
struct vhost_device_ops {
	/* Fills VHOST_CONFIG_BYTES of config space, which start as zeros. */
	void (*read_config)(void *context, uint8_t *config);

	/* Returns NULL, or the reason why the device cannot use this memory, which is in `fd`. */
	const char *(*add_memory)(void *context, struct guest_region *region, int fd);
	void (*remove_memory)(void *context, const struct guest_region *region);

	int (*start_queue)(void *context, struct vhost_queue *queue);
	/* Returns when every request taken from the ring is complete and published. */
	void (*stop_queue)(void *context, struct vhost_queue *queue);

	/* Whether a new connection may become the client. */
	bool (*admits)(void *context, int connection);
	/* A client has come or gone. Its process is 0 if it is outside our PID namespace. */
	void (*set_client)(void *context, bool connected, pid_t process);

	/*
	 * Optional: comes after vhost_server_interrupt(), with all queues stopped. They start again
	 * when it returns. `memory` is NULL if there is no client.
	 */
	void (*interlude)(void *context, struct guest_memory *memory);

	/* A client can cause any number of these. */
	void (*log)(void *context, const char *format, ...) __attribute__((format(printf, 2, 3)));

	/*
	 * Optional, as a set. The first comes before any queue starts, and says whether the guest
	 * may be served. If so, the second says what to leave in each ring that the front end
	 * stops, and the third comes when the guest has left, with all queues stopped.
	 */
	bool (*guest_arrives)(void *context, struct vhost_arrival arrival);
	struct vhost_arrival (*next_arrival)(void *context);
	void (*guest_leaves)(void *context);
};

struct vhost_device {
	const struct vhost_device_ops *ops;
	void *context;
	uint64_t features;	 /* the device's own; the server adds those of the transport */
	_Atomic uint64_t *kicks; /* where the server counts them, up to 80 ms late */
	uint64_t withheld_protocol_features;
	struct vhost_window *window; /* or NULL */
	bool migrates;		     /* the device marks what it writes in watched memory */
	bool reads_kicks; /* the device reads and counts those of running queues itself */
};

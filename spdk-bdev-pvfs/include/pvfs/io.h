/* SPDX-License-Identifier: BSD-3-Clause */
/* One request to a volume. The caller owns it, so submitting allocates nothing. */
#pragma once

#include "pvfs/request.h"
#include "spdk/bdev.h"

struct pvfs_io;

/* A request on its way through the scheduler. */
struct pvfs_io_turn {
	void (*done)(struct pvfs_io *io, int status);
	struct dispatch_channel *channel;
	uint64_t arrived_ns, sent_ns; /* the second is of its last piece */
	struct sched_ticket ticket;
	/* Only if it was held. */
	struct sched_request request;
	unsigned int pieces; /* in the device */
	int status;
};

/* Its place among its own VM's requests. */
enum pvfs_rank { PVFS_RANK_NORMAL, PVFS_RANK_URGENT, PVFS_RANK_IDLE, PVFS_RANKS };

/* A request of a VM that uses ranks: see volume/ranks.h. */
struct pvfs_io_rank {
	void (*done)(struct pvfs_io *io, int status);
	struct dispatch_channel *channel;
	struct sched_ticket ticket;
	struct sched_request request;
};

/* What a request has cost beyond itself. Each layer adds its part, and the VM is charged for it. */
struct pvfs_io_overhead {
	uint32_t requests, bytes;
	bool hides_drive; /* its latency says nothing of the drive's */
};

/* A request to a pool's volume: see pool/request.h. */
struct pvfs_io_pool {
	void (*done)(struct pvfs_io *io, int status);
	struct disk_channel *channel;
	uint64_t offset; /* in the volume, while the request is in the device */
	struct claim *claim;
	uint32_t give_up_at; /* a count of the pool's reclaims, if it waits for space */
	uint8_t step, epoch;
	bool changes_map;
};

/* A write or zeroing on a PCI drive, until it is sure to last. */
struct pvfs_io_change {
	void (*done)(struct pvfs_io *io, int status);
	unsigned int interruptions; /* the channel's, when this attempt began */
	unsigned int attempts;
};

/* A request that goes through buffers of our own. */
struct pvfs_io_bounce {
	uint64_t left;	     /* bytes that no piece has taken yet */
	unsigned int pieces; /* under way */
};

struct pvfs_io_device {
	struct pvfs_device_channel *channel;
	uint8_t retries;
	bool waits_for_reset; /* until `give_up_tick` */
	struct pvfs_io_change change;
	struct pvfs_io_bounce bounce;
	uint64_t give_up_tick;
	struct spdk_bdev_io_wait_entry wait;
};

struct pvfs_io_mirror {
	struct layer_channel *entry; /* to which it is about to be submitted anew */
	/* For a read that is passed on as it is. */
	void (*done)(struct pvfs_io *io, int status);
	struct mirror_channel *channel;
	struct member_channel *member;
	uint64_t sent_ns;
};

struct pvfs_io {
	/* Called once, with 0 or a negative errno, on the submitting thread; maybe at once. */
	void (*done)(struct pvfs_io *io, int status);
	uint64_t offset, length; /* in bytes */
	struct iovec *iov;	 /* `length` bytes in all, cut anywhere */
	int iov_count;
	enum pvfs_op op;
	bool implied;	/* by another request, and so not counted */
	bool must_copy; /* the base is not to see the buffers */
	uint8_t rank;	/* an enum pvfs_rank */

	/* The module's, from submission until done(). */
	struct {
		/* Whichever layer has the request at the moment. */
		struct pvfs_io *next;
		int status;
		struct pvfs_io_overhead overhead;
		/* Each layer's own. */
		struct pvfs_io_turn turn;
		struct pvfs_io_pool pool;
		struct pvfs_io_device device;
		struct pvfs_io_mirror mirror;
		struct pvfs_io_rank rank;
	} internal;
};

const char *pvfs_op_name(enum pvfs_op op);

/* PVFS_OP_COUNT for a type that volumes lack. */
enum pvfs_op pvfs_op_of(enum spdk_bdev_io_type type);

/* Sets all but `done`, for the same request. */
void pvfs_io_from(struct pvfs_io *io, const struct spdk_bdev_io *bdev_io);

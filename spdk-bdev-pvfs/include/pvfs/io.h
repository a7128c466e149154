/* SPDX-License-Identifier: BSD-3-Clause */
/* One request to a volume. The caller owns it, so submitting allocates nothing. */
#pragma once

#include "pvfs/request.h"
#include "spdk/bdev.h"

struct pvfs_io;

/* A request on its way through the scheduler. */
struct pvfs_io_turn {
	void (*done)(struct pvfs_io *io, int status);
	struct volume_channel *channel;
	uint64_t arrived_ns, sent_ns; /* the second is of its last piece */
	struct sched_ticket ticket;
	/* Only if it was held. */
	struct sched_request request;
	unsigned int pieces; /* in the device */
	int status;
};

/* A request to a pool's volume as it was submitted, while it goes to the device in pieces. */
struct pvfs_io_whole {
	void (*done)(struct pvfs_io *io, int status);
	uint64_t offset, length, progress;
	struct iovec *iov;
	int iov_count;
	enum pvfs_op op;
	struct pool_disk *disk;
	struct pool_channel *channel;
	unsigned int epoch;
	struct iovec first, last; /* the buffers at the piece's ends, as they were */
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
	bool only_checks;    /* of a zeroing */
};

struct pvfs_io {
	/* Called once, with 0 or a negative errno, on the submitting thread; maybe at once. */
	void (*done)(struct pvfs_io *io, int status);
	uint64_t offset, length; /* in bytes */
	struct iovec *iov;	 /* `length` bytes in all, cut anywhere */
	int iov_count;
	enum pvfs_op op;
	bool implied;	     /* by another request, and so not counted */
	bool must_copy;	     /* the base is not to see the buffers */
	bool may_deallocate; /* of a zeroing */

	/* The module's, from submission until done(). */
	struct {
		struct pvfs_device_channel *channel;
		struct pvfs_io *next;
		int status;
		uint8_t retries;
		bool waits_for_reset; /* until `give_up_tick` */
		struct pvfs_io_turn turn;
		struct pvfs_io_whole whole;
		struct pvfs_io_change change;
		struct pvfs_io_bounce bounce;
		uint64_t give_up_tick;
		struct spdk_bdev_io_wait_entry wait;
	} internal;
};

const char *pvfs_op_name(enum pvfs_op op);

/* PVFS_OP_COUNT for a type that volumes lack. */
enum pvfs_op pvfs_op_of(enum spdk_bdev_io_type type);

/* Sets all but `done`, for the same request. */
void pvfs_io_from(struct pvfs_io *io, const struct spdk_bdev_io *bdev_io);

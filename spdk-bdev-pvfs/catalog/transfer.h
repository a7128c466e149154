/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The copying in a move: a volume's snapshots in their order, and then the volume while its guest
 * writes. All that it makes in the target is a draft until the caller says otherwise. For a fiber,
 * which needs no lock.
 */
#pragma once

#include "io/copier.h"
#include "pool/follower.h"
#include "records.h"

/* A disk, by way of the scheduler. */
struct access {
	struct dispatcher dispatcher;
	struct layer_channel *channel;
};

struct transfer_side {
	struct pool_stack *stack;
	const char *drive;
	struct pool_disk *disk;
	struct access for_job, for_guest;
};

struct transfer {
	struct transfer_side from, to;
	ARRAY_OF(struct pool_disk *) snapshots; /* the source's */
	ARRAY_OF(struct pool_disk *) arrivals;	/* the target's */
	struct job *job;
	/* What the guest writes meanwhile is copied at its own priority, and past its caps. */
	struct sched_vm guest;
	unsigned int recalls;
	struct follower follower;
	struct copier copier;
};

/*
 * With the catalog's lock, for a transfer that has its stacks, its drives and its source disk. It
 * finds the snapshots, and gives the bytes to copy if the target has room for them.
 */
int transfer_plan(struct transfer *transfer, uint64_t *bytes, struct pvfs_error *error);

/* Until the target lacks only what the guest has written in the last moments. */
int transfer_copy(struct transfer *transfer, struct pvfs_error *error);
/* Copies that. From then on the guest waits whenever it is `limit` blocks ahead. */
int transfer_catch_up(struct transfer *transfer, uint64_t limit, struct pvfs_error *error);

/* Ends all I/O. Undoing then deletes what it has made. */
void transfer_stop(struct transfer *transfer);
void transfer_undo(struct transfer *transfer);

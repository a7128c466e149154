/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An open pool: the state that this folder's files share. It belongs to the application thread,
 * except where a member says otherwise.
 *
 * Four rules keep the maps true on the drive, whenever the power is cut:
 *
 * 1. Data is written before its record enters the journal (claims.c).
 * 2. It is flushed before that record is written to the log (log.c).
 * 3. A place that a map has given up is not written by another until that record is durable, and
 *    the requests that saw the old map have ended (reclaim.c).
 * 4. A checkpoint is flushed before the header names it, and the one before it is kept until both
 *    copies of that header are durable (checkpoint.c).
 */
#pragma once

#include "contents.h"
#include "format/header.h"
#include "format/journal.h"
#include "io/mailbox.h"
#include "jobs/job.h"
#include "support/worker.h"

#define CLAIM_BUCKETS 1024

/* What lies below a pool. All of it outlasts the pool. */
struct pool_base {
	const char *name;	       /* for messages */
	_Atomic(struct layer *) layer; /* for guests: see pool_rebase() */
	struct layer *for_fibers;      /* always leads to the same */
	struct layer *for_jobs;	       /* likewise, by way of the scheduler */
	uint64_t size;
	uint64_t disk_sequence; /* see pvfs_volume_info */
	bool wants_trims;
	bool writes_last; /* once they complete, even if it is removed */
	/* 0 while a drive misses the writes. Otherwise the same for as long as none has. */
	unsigned int (*presence)(const void *context);
	const void *context;
};

/* A pool's metadata, as it was read from the drive and has been kept since. */
struct metadata {
	struct header header;
	struct contents contents;
	struct stream checkpoint, log;
	uint64_t logged;	 /* the journal's position after the log's last record */
	unsigned int bad_copies; /* that the reading found */
};

/* The leaf of a family that compaction is working on. */
struct compaction {
	const struct family *family; /* or NULL */
	uint64_t leaf;
	bool touched[CLUSTERS_PER_LEAF]; /* by a guest, so that its survey no longer holds */
	bool is_moving;			 /* so guests' changes wait, but never for I/O */
};

/* Its address is also its SPDK io_device, whose channels are `struct pool_channel`. */
struct pool {
	/* For any thread. */
	struct pool_base base;
	_Atomic uint64_t durable_until; /* a position in the journal */
	struct mailbox requests, flushes;

	const char *name;
	struct spdk_uuid host;
	struct metadata metadata;
	struct journal journal;
	struct layer_channel *channel, *job_channel;
	struct page *log_pages; /* a chunk of them */

	/* Keeps checkpoints, changes to the set of disks and compaction's moves apart. */
	struct fiber_lock lock;
	struct fiber_lock log_lock, reclaim_lock, release_lock, drain_lock;

	/* Why the metadata could not be written, or 0. Recovery does what these two ask for. */
	int failure;
	bool needs_new_log, needs_header;
	struct stream obsolete;	      /* chunks that the header on the drive may still name */
	struct stream new_checkpoint; /* that is being written, */
	struct stream new_log;	      /* with this if the log is to begin anew */
	uint64_t new_log_ends_at;     /* in the journal; the header may not name that log yet */
	struct stream unwritable;     /* the chunks whose writes failed last, which we avoid */
	struct place_run old_image;   /* of format 1, until the header no longer names it */
	uint32_t checkpoints;	      /* begun */
	uint64_t steps_at_checkpoint; /* see `struct contents` */
	bool checkpoint_is_urgent;    /* guests are waiting for it */

	LIST_HEAD(claim_list, claim) claims[CLAIM_BUCKETS]; /* by disk and leaf */
	uint64_t records_promised;			    /* to writes that are under way */
	struct io_queue stalled, flushing;
	struct spdk_poller *stall_timer;

	LIST_HEAD(, wipe) wipes;
	bool is_marking_wipe; /* compaction waits, or it would leave copies of the data behind */

	struct compaction compaction;
	uint32_t reclaims; /* that have ended */
	uint32_t releases; /* of deleted maps: grows as each begins, and as it ends */
	uint64_t trimming; /* free places that are held meanwhile */
	/* Backups and moves that hold space. They give up when `recalls` changes. */
	unsigned int loans, recalls;
	enum pool_warning { POOL_ROOMY, POOL_NEARLY_FULL, POOL_FULL } warned;
	unsigned int users; /* fibers without the catalog's lock, for which closing waits */
	bool is_new, is_started, is_closing;
	bool continues_session; /* of a daemon that was killed, or lost the drive */
	LIST_ENTRY(pool) link;

	struct worker flusher, checkpointer, reclaimer, collector, trimmer, compactor, wiper;
	struct waiter unregistered;
};

/* One thread's. */
struct pool_channel {
	struct layer_channel *below;
	struct layer_channel *former; /* while the pool is being rebased */
	struct mailbox replies;
	LIST_HEAD(, disk_channel) disks;
	unsigned int epoch;
	unsigned int in_device[2];	    /* requests, by the epoch in which they read a map */
	struct spdk_io_channel_iter *drain; /* waits for the other epoch's */
};

static inline struct contents *contents_of(struct pool *pool)
{
	return &pool->metadata.contents;
}

static inline struct forest *forest_of(struct pool *pool)
{
	return &pool->metadata.contents.forest;
}

static inline struct space *space_of(struct pool *pool)
{
	return &pool->metadata.contents.forest.space;
}

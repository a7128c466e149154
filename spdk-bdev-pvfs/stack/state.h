/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A pool with the layers under it: the state that this folder's files share.
 *
 *   the pool, then `crypt` if it is encrypted, then a `mirror` or its only `drive`
 *
 * Here an *offset* is one on the drives, which in an encrypted pool is not the pool's own.
 * All is for the application thread.
 */
#pragma once

#include "io/relay.h"
#include "layers/crypt/crypt.h"
#include "layers/mirror/mirror.h"
#include "pool/pool.h"
#include "volume/dispatch.h"

#define MAX_AFFECTED 128

/* The volumes and snapshots in which a pass has found something. */
struct affected_list {
	size_t count;
	bool has_more;
	struct affected {
		char name[ORIGIN_MAX + 1];
		uint64_t blocks[FINDING_KINDS];
		uint64_t first_offset; /* in the volume */
	} items[MAX_AFFECTED];
};

struct pool_stack {
	struct pool *pool;
	struct drive_traits traits;
	atomic_bool is_gone; /* its last drive with all the data has been removed */
	const char *name, *witness_folder;
	void (*on_change)(void); /* a drive has left, or it is gone */

	struct crypt crypt; /* zeros unless it is encrypted */
	struct header envelope;
	struct mirror *mirror;
	bool may_differ; /* its halves, both current, as the pool read its metadata */
	struct member *drive;
	struct label single; /* that drive's, if it was ever in a mirror; otherwise zeros */
	struct relay relay;
	struct dispatcher for_jobs;

	/* A mirror's missing drive. */
	struct pvfs_error absence;
	uint64_t retry_pause_ns, retry_at_ns;

	struct worker upkeep;
	struct spdk_poller *scrub_timer;
	bool is_interrupted; /* so a pass must end */
	struct job resync_job, scrub_job;
	int trusted_half; /* for that scrub, or -1 */
	uint64_t scrub_interval_s, scrub_not_before;
	struct scrub_record plain_scrub; /* of a pool that has no label for it */
	struct affected_list affected;	 /* by the latest scrub */
};

static inline bool stack_is_encrypted(const struct pool_stack *stack)
{
	return stack->crypt.key;
}

/* Where the pool's own offset 0 lies. */
static inline uint64_t stack_pool_offset(const struct pool_stack *stack)
{
	return stack_is_encrypted(stack) ? CRYPT_OFFSET : 0;
}

/* The offset after the pool's last place. */
static inline uint64_t stack_end(const struct pool_stack *stack)
{
	return stack_pool_offset(stack) + space_of(stack->pool)->places * CLUSTER_BYTES;
}

static inline struct layer *stack_bottom(const struct pool_stack *stack)
{
	return stack->mirror ? &stack->mirror->layer : &stack->drive->device.layer;
}

/* By 0 and 1. NULL for one that is missing. */
static inline struct member *stack_member_at(const struct pool_stack *stack, unsigned int index)
{
	struct member *member = stack->mirror ? stack->mirror->members[index] :
				index	      ? NULL :
						stack->drive;

	return member && !member->fault ? member : NULL;
}

static inline struct scrub_record *stack_scrub_record(struct pool_stack *stack)
{
	return stack->mirror ? &stack->mirror->label.scrub : &stack->plain_scrub;
}

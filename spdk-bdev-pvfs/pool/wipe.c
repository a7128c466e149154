/* SPDX-License-Identifier: BSD-3-Clause */
#include "wipe.h"

#include "disks.h"
#include "io/awaited.h"
#include "log.h"
#include "reclaim.h"
#include "spdk/env.h"
#include "spdk/util.h"

#define PLACES_AT_ONCE 16
#define WRITES_AT_ONCE 8
#define COMPACTION_POLL_US 1000
#define RETRY_AFTER_US 60000000

static struct job *job_of(struct pool *pool, const struct pool_disk *disk)
{
	struct job *job = &disk->family->wipe;

	if (!job->id)
		job_begin(job, "wipe", pool->name,
			  disk->entry.kind == DISK_VOLUME ? disk->entry.name : disk->entry.origin);
	return job;
}

/* The volume comes last, so that it is still there to be named if this is cut short. */
int wipe_begin(struct pool *pool, struct pool_disk *volume, uint64_t *job, struct pvfs_error *error)
{
	struct pool_disk *disk;
	int rc = 0;

	volume->family->wiping++;
	POOL_FOR_EACH_DISK(disk, pool) {
		if (!rc && disk_is_snapshot_of(disk, volume) && disk->entry.state == DISK_WHOLE)
			rc = disk_set_state(pool, disk, DISK_WIPING, error);
	}
	rc = rc ?: disk_set_state(pool, volume, DISK_WIPING, error);
	volume->family->wiping--;
	if (!rc)
		*job = job_of(pool, volume)->id;
	worker_wake(&pool->wiper);
	return rc;
}

/* Real writes, because a drive's own zeroing may only forget where the data lies. */
static int wipe_leaf(struct pool *pool, const struct node *leaf, struct job *job, void *zeros)
{
	struct extent_walk walk = extents_walk(leaf->extents, 0, CLUSTERS_PER_LEAF - 1);
	ARRAY_OF(struct place_run) runs = { 0 };
	struct io_group group = { 0 };
	int rc = 0;

	while (extents_next(&walk)) {
		for (uint32_t i = 0; i < walk.places.count && !walk.repeats_place; i++) {
			struct place_run *last = runs.count ? &runs.items[runs.count - 1] : NULL;
			uint64_t place = walk.places.first + i;

			if (space_references(space_of(pool), place) > 1)
				continue;
			if (last && last->first + last->count == place &&
			    last->count < PLACES_AT_ONCE)
				last->count++;
			else
				ARRAY_APPEND(runs, ((struct place_run){ place, 1 }));
		}
	}
	for (size_t i = 0; i < runs.count && !rc; i++) {
		io_group_submit(&group, pool->job_channel, PVFS_OP_WRITE,
				runs.items[i].first * CLUSTER_BYTES,
				runs.items[i].count * CLUSTER_BYTES, zeros);
		job->done_bytes += runs.items[i].count * CLUSTER_BYTES;
		if (group.under_way == WRITES_AT_ONCE || i + 1 == runs.count)
			rc = io_group_wait(&group);
	}
	free(runs.items);
	return rc;
}

static int wipe_places(struct pool *pool, struct pool_disk *disk, struct pvfs_error *error)
{
	void *zeros = spdk_dma_zmalloc(PLACES_AT_ONCE * CLUSTER_BYTES, PAGE_BYTES, NULL);
	struct job *job = &disk->family->wipe;
	const struct node *leaf;
	int rc = zeros ? 0 : -ENOMEM;

	/* Or places that the maps have given up would look shared. */
	while (pool->compaction.family == disk->family)
		fiber_sleep(COMPACTION_POLL_US);
	reclaim_deleted(pool);
	job->total_bytes = spdk_max(job->total_bytes, disk->map.clusters * CLUSTER_BYTES);
	for (uint64_t index = 0; !rc && (leaf = tree_next_private(&disk->map.tree, &index));
	     index++) {
		if (job->is_cancelled || pool->is_closing)
			break;
		rc = wipe_leaf(pool, leaf, job, zeros);
		job->total_bytes = spdk_max(job->total_bytes, job->done_bytes);
		fiber_pace();
	}
	spdk_dma_free(zeros);
	if (rc)
		return pvfs_fail(error, rc, "pool '%s' cannot write, and will try again: %s",
				 pool->name, pool_failure_text(rc));
	if (pool->is_closing)
		return pvfs_fail(error, -ECANCELED,
				 "pool '%s' was closed, and goes on when it is opened", pool->name);
	return 0;
}

/* With the lock, since a change that waits for its commit may yet be undone. */
static struct pool_disk *next_to_wipe(struct pool *pool, const struct family *family)
{
	struct pool_disk *disk;

	fiber_lock(&pool->lock);
	POOL_FOR_EACH_DISK(disk, pool) {
		if (disk->entry.state == DISK_WIPING && (!family || disk->family == family))
			break;
	}
	fiber_unlock(&pool->lock);
	return disk;
}

static int wipe_family(struct pool *pool, struct pool_disk *disk, struct pvfs_error *error)
{
	struct family *family = disk->family;
	const struct job *job = job_of(pool, disk);
	int rc = 0;

	family->references++;
	for (; disk && !rc; disk = next_to_wipe(pool, family))
		rc = wipe_places(pool, disk, error) ?: disk_delete(pool, disk, error);
	if (!rc && job->is_cancelled)
		pvfs_fail(
			error, -ECANCELED,
			"the wipe was cancelled: it is deleted, but not all of it was overwritten");
	job_end(&family->wipe, rc || job->is_cancelled ? error : NULL);
	family_put(family);
	return rc;
}

void wipe_work(void *context)
{
	struct pool *pool = context;
	struct pvfs_error error;

	for (struct pool_disk *disk; (disk = next_to_wipe(pool, NULL));) {
		if (wipe_family(pool, disk, &error)) {
			worker_wake_in(&pool->wiper, RETRY_AFTER_US);
			return;
		}
	}
}

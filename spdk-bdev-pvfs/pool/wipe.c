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
#define POLL_US 1000
#define RETRY_AFTER_US 60000000

static const struct pvfs_error closed = {
	-ECANCELED, "its pool was closed, and goes on with it when it is opened"
};

struct wipe {
	struct job job; /* its subject is the volume's name */
	char vm[PVFS_VM_NAME_MAX + 1];
	LIST_ENTRY(wipe) link;
};

static const char *volume_name(const struct disk_entry *entry)
{
	return entry->kind == DISK_VOLUME ? entry->name : entry->origin;
}

bool wipe_takes(const struct pool_disk *volume, const struct pool_disk *disk)
{
	return disk->entry.kind == DISK_SNAPSHOT &&
	       strcmp(disk->entry.origin, volume->entry.name) == 0 &&
	       strcmp(disk->entry.vm, volume->entry.vm) == 0;
}

static bool is_part_of(const struct wipe *wipe, const struct disk_entry *entry)
{
	return strcmp(wipe->job.subject, volume_name(entry)) == 0 &&
	       strcmp(wipe->vm, entry->vm) == 0;
}

static struct wipe *find_wipe(const struct pool *pool, const struct disk_entry *entry)
{
	struct wipe *wipe;

	LIST_FOREACH(wipe, &pool->wipes, link) {
		if (is_part_of(wipe, entry))
			break;
	}
	return wipe;
}

static struct wipe *new_wipe(struct pool *pool, const struct disk_entry *entry)
{
	struct wipe *wipe = memory_allocate(sizeof(*wipe));

	job_begin(&wipe->job, "wipe", pool->name, volume_name(entry));
	memcpy(wipe->vm, entry->vm, sizeof(wipe->vm));
	LIST_INSERT_HEAD(&pool->wipes, wipe, link);
	return wipe;
}

static void end_wipe(struct wipe *wipe, const struct pvfs_error *failure)
{
	job_end(&wipe->job, failure);
	LIST_REMOVE(wipe, link);
	free(wipe);
}

/* The volume comes last, so that it is still there to be named if this is cut short. */
int wipe_begin(struct pool *pool, struct pool_disk *volume, uint64_t *job, struct pvfs_error *error)
{
	struct pool_disk *disk;
	int rc = 0;

	if (find_wipe(pool, &volume->entry))
		return pvfs_fail(error, -EBUSY, "an earlier volume '%s' is still being wiped",
				 volume->entry.name);
	pool->is_marking_wipe = true;
	POOL_FOR_EACH_DISK(disk, pool) {
		if (!rc && wipe_takes(volume, disk) && disk->entry.state == DISK_WHOLE)
			rc = disk_set_state(pool, disk, DISK_WIPING, error);
	}
	rc = rc ?: disk_set_state(pool, volume, DISK_WIPING, error);
	pool->is_marking_wipe = false;
	if (!rc)
		*job = (find_wipe(pool, &volume->entry) ?: new_wipe(pool, &volume->entry))->job.id;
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

static int wipe_places(struct pool *pool, struct pool_disk *disk, struct job *job,
		       struct pvfs_error *error)
{
	void *zeros = spdk_dma_zmalloc(PLACES_AT_ONCE * CLUSTER_BYTES, PAGE_BYTES, NULL);
	const struct node *leaf;
	unsigned int presence = pool->base.presence(pool->base.context);
	int rc = zeros ? 0 : -ENOMEM;

	/* Or places that the maps have given up would look shared. */
	while (pool->compaction.family == disk->family)
		fiber_sleep(POLL_US);
	rc = rc ?: reclaim_deleted(pool);
	job->total_bytes = spdk_max(job->total_bytes, disk->map.clusters * CLUSTER_BYTES);
	for (uint64_t index = 0; !rc && (leaf = tree_next_private(&disk->map.tree, &index));
	     index++) {
		if (job->is_cancelled || pool->is_closing || !presence)
			break;
		rc = wipe_leaf(pool, leaf, job, zeros);
		job->total_bytes = spdk_max(job->total_bytes, job->done_bytes);
		fiber_pace();
	}
	spdk_dma_free(zeros);
	rc = rc ?: io_do(pool->job_channel, PVFS_OP_FLUSH, 0, 0, NULL);
	if (rc)
		return pvfs_fail(error, rc, "pool '%s' cannot write, and will try again: %s",
				 pool->name, pool_failure_text(rc));
	/* A drive that returns gets only what is allocated, and so would keep the data. */
	if (!job->is_cancelled &&
	    (!presence || presence != pool->base.presence(pool->base.context)))
		return pvfs_fail(
			error, -EAGAIN,
			"pool '%s' lacks one of its drives: the wipe goes on when that is back, replaced or detached",
			pool->name);
	return pool->is_closing ? (*error = closed).code : 0;
}

/* While a wipe is being marked, that may yet be undone. With a `wipe` of NULL, any will do. */
static struct pool_disk *next_to_wipe(struct pool *pool, const struct wipe *wipe)
{
	struct pool_disk *disk;

	POOL_FOR_EACH_DISK(disk, pool) {
		while (disk && disk->entry.state == DISK_WIPING && pool->is_marking_wipe) {
			fiber_sleep(POLL_US);
			disk = contents_find(contents_of(pool), at);
		}
		if (disk && disk->entry.state == DISK_WIPING &&
		    (!wipe || is_part_of(wipe, &disk->entry)))
			break;
	}
	return disk;
}

static int carry_out(struct pool *pool, struct pool_disk *disk, struct pvfs_error *error)
{
	struct wipe *wipe = find_wipe(pool, &disk->entry) ?: new_wipe(pool, &disk->entry);
	int rc = 0;

	for (; disk && !rc; disk = next_to_wipe(pool, wipe))
		rc = wipe_places(pool, disk, &wipe->job, error) ?: disk_delete(pool, disk, error);
	if (!rc && wipe->job.is_cancelled)
		pvfs_fail(
			error, -ECANCELED,
			"the wipe was cancelled: it is deleted, but not all of it was overwritten");
	end_wipe(wipe, rc || wipe->job.is_cancelled ? error : NULL);
	return rc;
}

void wipe_work(void *context)
{
	struct pool *pool = context;
	struct pvfs_error error;

	for (struct pool_disk *disk; (disk = next_to_wipe(pool, NULL));) {
		if (carry_out(pool, disk, &error)) {
			worker_wake_in(&pool->wiper, RETRY_AFTER_US);
			return;
		}
	}
}

void wipe_stop(struct pool *pool)
{
	worker_stop(&pool->wiper);
	for (struct wipe *wipe = LIST_FIRST(&pool->wipes), *next; wipe; wipe = next) {
		next = LIST_NEXT(wipe, link);
		end_wipe(wipe, &closed);
	}
}

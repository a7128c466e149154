/* SPDX-License-Identifier: BSD-3-Clause */
#include "transfer.h"

#include "pool/capacity.h"
#include "pool/io.h"
#include "pool/log.h"
#include "pool/snapshots.h"
#include "spdk/util.h"
#include "volume/counters.h"

/* How far the guest may be ahead, in blocks, and from where on that is copied. */
#define MOST_AHEAD 16384
#define WORTH_COPYING (MOST_AHEAD / 4)

/* The snapshots, and then the volume. */
static struct pool_disk *stage(const struct transfer *transfer, size_t index)
{
	return index < transfer->snapshots.count ? transfer->snapshots.items[index] :
						   transfer->from.disk;
}

static const struct map *map_before(const struct transfer *transfer, size_t index)
{
	return index ? &stage(transfer, index - 1)->map : NULL;
}

/* Returns the places that the stage takes in the target. */
static uint64_t measure(const struct transfer *transfer, size_t index, uint64_t *bytes)
{
	const struct map *map = &stage(transfer, index)->map, *before = map_before(transfer, index);
	uint64_t places = 0;

	for (uint64_t leaf = 0; map_next_leaf(map, NULL, &leaf); leaf++, fiber_pace()) {
		struct block_set differing, written;

		map_blocks_from(map, leaf, 0, &written);
		if (!before)
			differing = written;
		else if (!map_difference(map, before, leaf, &differing))
			continue;
		for (unsigned int i = 0; i < CLUSTERS_PER_LEAF; i++) {
			unsigned int blocks = differing.clusters[i] & written.clusters[i];

			places += blocks != 0;
			*bytes += __builtin_popcount(blocks) * BLOCK_BYTES;
		}
	}
	return places;
}

int transfer_plan(struct transfer *transfer, uint64_t *bytes, struct pvfs_error *error)
{
	const struct pool_disk *volume = transfer->from.disk;
	struct pool *target = transfer->to.stack->pool;
	struct pool_disk *disk;
	uint64_t places = 0;

	POOL_FOR_EACH_DISK(disk, transfer->from.stack->pool) {
		if (!disk_is_snapshot_of(disk, volume))
			continue;
		if (disk->readers || disk->entry.state == DISK_DRAFT)
			return pvfs_fail(
				error, -EBUSY,
				"volume '%s' or a snapshot of it is being read: see pvfsctl job list",
				volume->entry.name);
		if (refuse_if_larger(disk, volume, error))
			return error->code;
		if (disk->entry.state == DISK_WHOLE)
			ARRAY_APPEND(transfer->snapshots, disk);
	}
	if (contents_of(target)->disks.count + transfer->snapshots.count >= POOL_MAX_DISKS)
		return pvfs_fail(error, -ENOSPC,
				 "pool '%s' would pass its limit of %d volumes and snapshots",
				 target->name, POOL_MAX_DISKS);

	*bytes = 0;
	for (size_t i = 0; i < transfer->snapshots.count; i++)
		places += measure(transfer, i, bytes);

	uint64_t own = measure(transfer, transfer->snapshots.count, bytes);
	uint64_t needed = places * CLUSTER_BYTES +
			  (volume->entry.thin ? own * CLUSTER_BYTES : volume->entry.size);
	uint64_t available = pool_space(target).available;

	if (needed <= available)
		return 0;
	return pvfs_fail(
		error, -ENOSPC,
		"pool '%s' has %lu MiB available, and volume '%s' needs %lu MiB, of which %lu MiB are for its snapshots",
		target->name, available / MIB(1), volume->entry.name,
		spdk_divide_round_up(needed, MIB(1)), places * CLUSTER_BYTES / MIB(1));
}

static void close_access(struct access *access)
{
	if (access->channel)
		access->channel->close(access->channel);
	dispatcher_close(&access->dispatcher);
	if (access->dispatcher.counters)
		counters_put(access->dispatcher.counters);
	*access = (struct access){ 0 };
}

static int open_access(struct access *access, const struct transfer_side *side,
		       struct pool_disk *disk, struct sched_vm *tenant, struct pvfs_error *error)
{
	struct pvfs_counters *counters = counters_create();

	close_access(access);
	if (counters && dispatcher_open(&access->dispatcher, disk_layer(side->stack->pool, disk),
					side->drive, tenant, counters, error) == 0)
		access->channel = access->dispatcher.layer.open_channel(&access->dispatcher.layer);
	return access->channel ? 0 : pvfs_fail(error, -ENOMEM, "out of memory");
}

static int check(const struct transfer *transfer, struct pvfs_error *error)
{
	const struct pool *from = transfer->from.stack->pool, *to = transfer->to.stack->pool;
	const struct copier *copier = &transfer->copier;

	if (transfer->job->is_cancelled)
		return (*error = job_cancelled).code;
	if (catalog.stopping)
		return pvfs_fail(error, -ESHUTDOWN,
				 "the daemon is stopping, and begins the move anew when it starts");
	if (from->is_closing || to->is_closing)
		return pvfs_fail(error, -ENODEV, "pool '%s' has gone offline",
				 (from->is_closing ? from : to)->name);
	if (to->recalls != transfer->recalls || copier->status == -ENOSPC)
		return pvfs_fail(error, -ENOSPC, "pool '%s' has become full", to->name);
	if (copier->status)
		return pvfs_fail(error, copier->status, "pool '%s' cannot be %s: %s",
				 (copier->is_target ? to : from)->name,
				 copier->is_target ? "written" : "read",
				 pool_failure_text(copier->status));
	return 0;
}

/* Makes those blocks of the target like the map's. Returns the bytes of data among them. */
static uint64_t copy_blocks(struct transfer *transfer, const struct map *map, uint64_t leaf,
			    const struct block_set *blocks, bool for_guest)
{
	struct layer_channel *from =
		(for_guest ? &transfer->from.for_guest : &transfer->from.for_job)->channel;
	struct layer_channel *to =
		(for_guest ? &transfer->to.for_guest : &transfer->to.for_job)->channel;
	struct block_set data, zeros;
	uint64_t bytes = 0, start = leaf * LEAF_BYTES;

	map_blocks_from(map, leaf, 0, &data);
	for (unsigned int i = 0; i < CLUSTERS_PER_LEAF; i++) {
		zeros.clusters[i] = blocks->clusters[i] & ~data.clusters[i];
		data.clusters[i] &= blocks->clusters[i];
	}
	for (struct block_run run = { 0 }; block_set_next(&zeros, &run);)
		copier_copy(&transfer->copier, NULL, to, start + run.first * BLOCK_BYTES,
			    (run.end - run.first) * BLOCK_BYTES);
	for (struct block_run run = { 0 }; block_set_next(&data, &run);) {
		copier_copy(&transfer->copier, from, to, start + run.first * BLOCK_BYTES,
			    (run.end - run.first) * BLOCK_BYTES);
		bytes += (run.end - run.first) * BLOCK_BYTES;
	}
	return bytes;
}

/* The waits keep an older copy of a block from landing after a newer one. */
int transfer_catch_up(struct transfer *transfer, uint64_t limit, struct pvfs_error *error)
{
	struct follower *follower = &transfer->follower;

	copier_wait(&transfer->copier);

	typeof(follower->leaves) leaves = follower->leaves;

	follower->leaves = (typeof(leaves)){ 0 };
	follower_set_limit(follower, limit);
	for (size_t i = 0; i < leaves.count; i++) {
		struct block_set changed;

		follower_take(follower, leaves.items[i], &changed);
		if (check(transfer, error) == 0)
			copy_blocks(transfer, &follower->disk->map, leaves.items[i], &changed,
				    true);
		fiber_pace();
	}
	free(leaves.items);
	copier_wait(&transfer->copier);
	return check(transfer, error);
}

static int copy_stage(struct transfer *transfer, size_t index, struct pvfs_error *error)
{
	const struct map *map = &stage(transfer, index)->map, *before = map_before(transfer, index);
	struct follower *follower = &transfer->follower;
	struct job *job = transfer->job;
	int rc = open_access(&transfer->from.for_job, &transfer->from, stage(transfer, index),
			     vm_job_tenant(), error);

	/* No wait comes between finding a leaf and following it, or those that were passed over. */
	for (uint64_t leaf = 0; !rc && map_next_leaf(map, before, &leaf); leaf++, fiber_pace()) {
		struct block_set differing;

		follower->next_leaf = leaf + 1;
		if (map_difference(map, before, leaf, &differing))
			job->done_bytes += copy_blocks(transfer, map, leaf, &differing, false);
		job->total_bytes = spdk_max(job->total_bytes, job->done_bytes);
		rc = follower->blocks >= WORTH_COPYING ?
			     transfer_catch_up(transfer, MOST_AHEAD, error) :
			     check(transfer, error);
	}
	follower->next_leaf = UINT64_MAX;
	copier_wait(&transfer->copier);
	return rc ?: check(transfer, error);
}

static int copy_snapshot(struct transfer *transfer, size_t index, struct pvfs_error *error)
{
	struct snapshot_order order = { .pool = transfer->to.stack->pool,
					.from = transfer->to.disk,
					.entry = stage(transfer, index)->entry };

	order.entry.state = DISK_ARRIVING;
	if (copy_stage(transfer, index, error) || snapshots_take(&order, 1, error))
		return error->code;
	ARRAY_APPEND(transfer->arrivals, order.made);
	return 0;
}

static int make_draft(struct transfer *transfer, struct pvfs_error *error)
{
	struct disk_entry entry = transfer->from.disk->entry;

	/* Its generations are new, and its snapshots need no reservation. */
	entry.state = DISK_DRAFT;
	entry.mark_count = 0;
	entry.thin = true;
	transfer->to.disk = disk_create(transfer->to.stack->pool, &entry, error);
	if (!transfer->to.disk)
		return error->code;
	if (copier_open(&transfer->copier))
		return pvfs_fail(error, -ENOMEM, "SPDK is out of memory");
	return open_access(&transfer->to.for_job, &transfer->to, transfer->to.disk, vm_job_tenant(),
			   error);
}

int transfer_copy(struct transfer *transfer, struct pvfs_error *error)
{
	struct transfer_side *from = &transfer->from, *to = &transfer->to;

	if (make_draft(transfer, error))
		return error->code;
	for (size_t i = 0; i < transfer->snapshots.count; i++) {
		if (copy_snapshot(transfer, i, error))
			return error->code;
	}

	struct disk_entry entry = to->disk->entry;

	entry.thin = from->disk->entry.thin;
	if (disk_edit(to->stack->pool, to->disk, &entry, error) ||
	    open_access(&from->for_guest, from, from->disk, &transfer->guest, error) ||
	    open_access(&to->for_guest, to, to->disk, &transfer->guest, error))
		return error->code;
	follower_start(&transfer->follower, from->stack->pool, from->disk);
	follower_set_limit(&transfer->follower, MOST_AHEAD);
	if (copy_stage(transfer, transfer->snapshots.count, error))
		return error->code;

	/* So that the last flush, for which the guest waits, has little to do. */
	follower_set_limit(&transfer->follower, UINT64_MAX);
	log_commit_and_flush(to->stack->pool);
	return transfer_catch_up(transfer, MOST_AHEAD, error);
}

void transfer_stop(struct transfer *transfer)
{
	follower_stop(&transfer->follower);
	copier_close(&transfer->copier);
	close_access(&transfer->from.for_job);
	close_access(&transfer->from.for_guest);
	close_access(&transfer->to.for_job);
	close_access(&transfer->to.for_guest);
}

/* What cannot be deleted now goes when the pool is next opened. */
void transfer_undo(struct transfer *transfer)
{
	struct pool *pool = transfer->to.stack->pool;
	struct pvfs_error ignored;

	while (transfer->arrivals.count)
		disk_delete(pool, transfer->arrivals.items[--transfer->arrivals.count], &ignored);
	if (transfer->to.disk)
		disk_delete(pool, transfer->to.disk, &ignored);
}

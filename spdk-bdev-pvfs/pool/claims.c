/* SPDX-License-Identifier: BSD-3-Clause */
#include "claims.h"

#include "capacity.h"
#include "follower.h"
#include "log.h"
#include "request.h"
#include "spdk/util.h"
#include "tracking.h"

#define STALL_RETRY_US 500

/* Discards may make the metadata take from what is available, but not this part of the pool. */
#define LEFT_BY_DISCARDS 20

/* More than one change can add to a checkpoint. */
#define CHANGE_BYTES MAX_SAVED_NODE_BYTES

static void serve(struct pvfs_io *io);
static void serve_clear(struct pvfs_io *io);
static bool may_clear(const struct pvfs_io *io);

static struct pool_disk *disk_of(const struct pvfs_io *io)
{
	return io->internal.pool.channel->disk;
}

static int retry_stalled(void *context)
{
	struct pool *pool = context;

	spdk_poller_unregister(&pool->stall_timer);
	for (struct pvfs_io *io; (io = io_queue_take(&pool->stalled));)
		mailbox_post(&pool->requests, io);
	return SPDK_POLLER_BUSY;
}

/* -EAGAIN is for what passes by itself: a snapshot, a full journal, space on its way back. */
static void stall_or_fail(struct pvfs_io *io, int rc)
{
	struct pool *pool = disk_of(io)->pool;

	io->internal.overhead.hides_drive = true;
	if (rc == -EAGAIN && !pool->stall_timer)
		pool->stall_timer = SPDK_POLLER_REGISTER(retry_stalled, pool, STALL_RETRY_US);
	if (rc == -EAGAIN && pool->stall_timer)
		io_queue_add(&pool->stalled, io);
	else
		request_reply(io, STEP_COMPLETE, rc == -EAGAIN ? -ENOMEM : rc);
}

static struct claim_list *bucket_of(const struct pool_disk *disk, uint64_t cluster)
{
	return &disk->pool->claims[((uint64_t)disk->id * 61 + cluster / CLUSTERS_PER_LEAF) %
				   CLAIM_BUCKETS];
}

/* Any claim in a range that lies within one leaf. */
static struct claim *find_claim(const struct pool_disk *disk, uint64_t offset, uint64_t length)
{
	uint64_t first = offset / CLUSTER_BYTES, last = (offset + length - 1) / CLUSTER_BYTES;
	struct claim *claim;

	LIST_FOREACH(claim, bucket_of(disk, first), link) {
		if (claim->disk == disk && claim->cluster >= first && claim->cluster <= last)
			break;
	}
	return claim;
}

static void wait_for_claim(struct claim *claim, struct pvfs_io *io)
{
	io->internal.overhead.hides_drive = true;
	io_queue_add(&claim->waiting, io);
}

static bool is_compacted(const struct pool_disk *disk, uint64_t cluster)
{
	const struct compaction *compaction = &disk->pool->compaction;

	return compaction->family == disk->family &&
	       compaction->leaf == cluster / CLUSTERS_PER_LEAF;
}

void claims_touch_compaction(struct pool *pool)
{
	const struct claim *claim;

	for (int i = 0; i < CLAIM_BUCKETS; i++) {
		LIST_FOREACH(claim, &pool->claims[i], link) {
			if (is_compacted(claim->disk, claim->cluster))
				pool->compaction.touched[claim->cluster % CLUSTERS_PER_LEAF] = true;
		}
	}
}

/* Whether the request's range may change now. If so, compaction leaves it alone from here on. */
static bool may_change(const struct pvfs_io *io)
{
	const struct pool_disk *disk = disk_of(io);
	struct compaction *compaction = &disk->pool->compaction;
	uint64_t first = io->offset / CLUSTER_BYTES,
		 last = (io->offset + io->length - 1) / CLUSTER_BYTES;

	if (disk->is_frozen)
		return false;
	if (!is_compacted(disk, first))
		return true;
	if (compaction->is_moving)
		return false;
	memset(compaction->touched + first % CLUSTERS_PER_LEAF, true, last + 1 - first);
	return true;
}

static void record_change(struct pvfs_io *io, uint64_t offset, uint64_t length, uint64_t place)
{
	tracking_record_change(disk_of(io), offset, length, place);
	io->internal.overhead.bytes += CHUNK_COPIES * sizeof(struct change_record);
}

/* Loans and moves are given up before a guest's write fails, and compaction may yet free space. */
static bool may_get_space_back(struct pool *pool, const struct pvfs_io *io)
{
	if (pool->loans && disk_of(io)->entry.state == DISK_WHOLE) {
		pool->recalls++;
		return true;
	}
	return worker_is_busy(&pool->compactor);
}

/* Gives -EAGAIN while a reclaim may yet help. If the space `is_owed`, and on its way, one will. */
static int await_space(struct pool *pool, struct pvfs_io *io, bool is_owed)
{
	const struct forest *forest = forest_of(pool);
	uint32_t *give_up_at = &io->internal.pool.give_up_at;

	if (pool->failure)
		return is_owed ? -EIO : -ENOSPC;
	if (is_owed && log_wants_checkpoint(pool) && capacity_fits_checkpoint(pool)) {
		pool->checkpoint_is_urgent = true;
		worker_wake(&pool->checkpointer);
		return -EAGAIN;
	}
	if (is_owed && (pool->trimming || pool->obsolete.chunks.count))
		return -EAGAIN;
	/* The one that is under way may have begun too early. */
	if (!*give_up_at || (is_owed && forest->dropped_unshared))
		*give_up_at = pool->reclaims + 2;
	if (!forest->dropped.count || (int32_t)(pool->reclaims - *give_up_at) >= 0) {
		*give_up_at = 0;
		return may_get_space_back(pool, io) ? -EAGAIN : -ENOSPC;
	}
	worker_wake(&pool->reclaimer);
	return -EAGAIN;
}

/* During a loan, a thick volume has a promise only for clusters in which it has nothing. */
static bool is_promised(const struct pool_disk *disk, const struct pvfs_io *io)
{
	if (disk->entry.thin || !disk->loans)
		return !disk->entry.thin;

	struct mapping now =
		map_look_up(&disk->map, io->offset - io->offset % CLUSTER_BYTES, CLUSTER_BYTES);

	return !now.offset && now.length == CLUSTER_BYTES &&
	       capacity_spare(disk->pool) + disk->new_places >= 0;
}

/* A thick volume may also take what the metadata can do without. */
static int check_space(struct pvfs_io *io)
{
	const struct pool_disk *disk = disk_of(io);
	struct pool *pool = disk->pool;

	if (!is_promised(disk, io) && capacity_spare(pool) < 1)
		return await_space(pool, io, false);
	if (capacity_ready(pool) > 0 ||
	    (!disk->entry.thin && capacity_beyond_checkpoint(pool) > (int64_t)2 * CHUNK_COPIES))
		return 0;
	return await_space(pool, io, true);
}

/* With a `place` of 0 it takes a new one. */
static struct claim *begin_claim(struct pool_disk *disk, uint64_t cluster, uint64_t place)
{
	struct claim *claim = memory_allocate(sizeof(*claim));

	*claim = (struct claim){ .disk = disk, .cluster = cluster, .place = place };
	if (!place) {
		claim->place = space_allocate(space_of(disk->pool), &disk->map.cursor);
		claim->holds_place = true;
		disk->new_places++;
		contents_account(contents_of(disk->pool), disk);
		if (disk->entry.thin)
			capacity_warn(disk->pool);
	}
	disk->claims++;
	LIST_INSERT_HEAD(bucket_of(disk, cluster), claim, link);
	return claim;
}

static void let_go_of_place(struct claim *claim)
{
	struct pool_disk *disk = claim->disk;

	if (!claim->holds_place)
		return;
	claim->holds_place = false;
	space_give_back(space_of(disk->pool), (struct place_run){ claim->place, 1 });
	disk->new_places--;
	contents_account(contents_of(disk->pool), disk);
}

/* The whole blocks that a write touches. */
static uint64_t blocks_of(const struct pvfs_io *io, uint64_t *length)
{
	*length = SPDK_ALIGN_CEIL(io->length, BLOCK_BYTES);
	return io->offset - io->offset % BLOCK_BYTES;
}

static bool may_share(const struct claim *claim, uint64_t place, bool fills_block)
{
	return !claim->waiting.first && !claim->is_exclusive && !fills_block &&
	       (place ? place == claim->place : claim->holds_place);
}

static void serve_claim(struct pvfs_io *io)
{
	struct pool_disk *disk = disk_of(io);
	struct pool *pool = disk->pool;
	uint64_t length, offset = blocks_of(io, &length);
	uint64_t place = map_own_place(forest_of(pool), &disk->map, offset, length);
	struct mapping now = map_look_up(&disk->map, offset, length);
	bool is_there = place && now.offset / CLUSTER_BYTES == place && now.length == length;
	bool is_ragged = (io->offset | io->length) % io->internal.pool.channel->device_block;
	bool fills_block = io->length < BLOCK_BYTES && (!is_there || is_ragged);
	bool changes_map = !is_there || !now.is_writable;
	struct claim *claim = find_claim(disk_of(io), io->offset, io->length);

	if (claim && !may_share(claim, place, fills_block)) {
		wait_for_claim(claim, io);
		return;
	}

	/*
	 * A discard takes no space, even if that leaves a snapshot's data to be read. But a
	 * snapshot may have come since it chose to write zeros, and then the map can record them.
	 */
	if (io->op == PVFS_OP_DISCARD && !place && !claim) {
		if (may_clear(io))
			serve_clear(io);
		else
			request_reply(io, STEP_COMPLETE, 0);
		return;
	}

	bool is_tracked = changes_map && place && disk->map.borders.latest;
	int rc = changes_map ? log_has_room(pool, is_tracked ? TRACKING_BYTES :
							       sizeof(struct change_record)) :
			       0;

	if (!rc && !claim && !place)
		rc = check_space(io);
	if (!rc && is_tracked)
		rc = tracking_before_overwrite(disk, offset, length, place);
	if (rc) {
		stall_or_fail(io, rc);
		return;
	}
	/* Then it has been recorded already. */
	if (is_tracked && is_there) {
		io->internal.overhead.bytes += CHUNK_COPIES * sizeof(struct change_record);
		changes_map = false;
	}
	if (!claim)
		claim = begin_claim(disk, offset / CLUSTER_BYTES, place);
	claim->users++;
	claim->is_exclusive = fills_block;
	pool->records_promised += changes_map;
	io->internal.pool.claim = claim;
	io->internal.pool.changes_map = changes_map;
	request_reply(io, fills_block ? STEP_FILL_BLOCK : STEP_WRITE, 0);
}

/* Once one of them has to wait again, so do those behind it. */
static void serve_waiting(const struct pool_disk *disk, uint64_t cluster, struct io_queue waiting)
{
	for (struct pvfs_io *io; (io = io_queue_take(&waiting));) {
		serve(io);

		struct claim *claim =
			waiting.first ? find_claim(disk, cluster * CLUSTER_BYTES, 1) : NULL;

		if (claim && claim->waiting.first) {
			claim->waiting.last->internal.next = waiting.first;
			claim->waiting.last = waiting.last;
			return;
		}
	}
}

static void end_claim(struct claim *claim)
{
	let_go_of_place(claim);
	claim->disk->claims--;
	LIST_REMOVE(claim, link);
	serve_waiting(claim->disk, claim->cluster, claim->waiting);
	free(claim);
}

static void serve_written(struct pvfs_io *io)
{
	struct claim *claim = io->internal.pool.claim;
	uint64_t length, offset = blocks_of(io, &length);

	claim->disk->pool->records_promised -= io->internal.pool.changes_map;
	if (io->internal.status == 0 && io->internal.pool.changes_map) {
		let_go_of_place(claim);
		record_change(io, offset, length, claim->place);
	}
	if (claim->disk->follower)
		follower_note(claim->disk->follower, offset, length);
	if (--claim->users == 0)
		end_claim(claim);
	request_reply(io, STEP_COMPLETE, io->internal.status);
}

/* When the metadata has no room to grow, only what frees whole places is still cleared. */
static bool may_clear(const struct pvfs_io *io)
{
	const struct pool_disk *disk = disk_of(io);

	if (io->length < BLOCK_BYTES && !map_may_clear_part(&disk->map, io->offset))
		return false;
	return capacity_has_room_for(disk->pool, CHANGE_BYTES,
				     space_of(disk->pool)->places / LEFT_BY_DISCARDS) ||
	       ((io->offset | io->length) % CLUSTER_BYTES == 0 &&
		tree_leaf_is_private(&disk->map.tree, io->offset / LEAF_BYTES));
}

static void serve_clear(struct pvfs_io *io)
{
	struct claim *claim = find_claim(disk_of(io), io->offset, io->length);

	if (claim) {
		wait_for_claim(claim, io);
		return;
	}
	if (!may_clear(io)) {
		request_reply(io, STEP_WRITE_ZEROS, 0);
		return;
	}

	int rc = log_has_room(disk_of(io)->pool, sizeof(struct change_record));

	if (rc) {
		stall_or_fail(io, rc);
		return;
	}
	record_change(io, io->offset, io->length, 0);
	if (disk_of(io)->follower)
		follower_note(disk_of(io)->follower, io->offset, io->length);
	request_reply(io, STEP_COMPLETE, 0);
}

static void serve(struct pvfs_io *io)
{
	if (!may_change(io))
		stall_or_fail(io, -EAGAIN);
	else if (io->internal.pool.step == STEP_CLAIM)
		serve_claim(io);
	else
		serve_clear(io);
}

void claims_receive(struct pvfs_io *io)
{
	management_step();
	if (io->internal.pool.step == STEP_WRITTEN)
		serve_written(io);
	else
		serve(io);
}

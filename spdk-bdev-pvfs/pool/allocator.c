/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A pool's one fiber for giving and taking clusters. Requests that arrive together share a commit.
 * When none waits, it gives thick volumes the clusters that they were promised.
 */
#include "device/file.h"
#include "pool.h"
#include "spdk/env.h"
#include "spdk/log.h"
#include "spdk/util.h"

#define BATCH 32
#define BACKGROUND_BYTES (UINT64_C(32) << 20) /* what a guest's first write may wait behind */
#define MAX_TRIM_BYTES (UINT64_C(128) << 20)

/* Clusters that are filled and recorded, and enter their maps after the commit. */
struct batch {
	unsigned int count;
	uint64_t available; /* clusters that thin volumes may still take */
	bool thin;	    /* one of them asked */
	struct {
		struct pool_disk *disk;
		uint64_t index;
		uint32_t place;
	} grants[BATCH];
};

static uint64_t cluster_bytes(const struct pool *pool)
{
	return UINT64_C(1) << pool->cluster_shift;
}

static uint64_t offset_of(const struct pool *pool, uint32_t place)
{
	return pool->data_offset + ((uint64_t)place << pool->cluster_shift);
}

static int transfer(struct pool *pool, enum pvfs_op op, uint32_t place)
{
	return device_do(pool->image.channel, op, offset_of(pool, place), cluster_bytes(pool),
			 pool->cluster_buffer);
}

static int grant(struct batch *batch, struct pool_disk *disk, uint64_t index)
{
	struct pool *pool = disk->pool;
	uint32_t element = disk->map[index];

	for (unsigned int i = 0; i < batch->count; i++) {
		if (batch->grants[i].disk == disk && batch->grants[i].index == index)
			return 0;
	}
	if (element & MAP_OWNED)
		return 0;
	if (pool->failure)
		return -EIO;
	batch->thin |= disk->entry->thin;
	if (disk->entry->thin && batch->available == 0)
		return -ENOSPC;
	/* First, because the store cannot take back a cluster that hides a snapshot's. */
	if (element && transfer(pool, PVFS_OP_READ, element))
		return -EIO;

	int rc = store_allocate(&pool->store, disk->lvol, index);
	uint32_t place = rc ? 0 : store_locate(&pool->store, disk->lvol, index);

	if (pool_fail(pool, place ? 0 : rc ?: -EUCLEAN))
		return -EIO;
	rc = transfer(pool, element ? PVFS_OP_WRITE : PVFS_OP_WRITE_ZEROES, place);
	if (rc) {
		pool_fail(pool, store_parent(disk->lvol) ?
					rc :
					store_release(&pool->store, disk->lvol, index));
		return -EIO;
	}
	batch->available -= disk->entry->thin;
	batch->grants[batch->count].disk = disk;
	batch->grants[batch->count].index = index;
	batch->grants[batch->count++].place = place;
	return 0;
}

static int publish(struct pool *pool, const struct batch *batch)
{
	if (batch->count == 0)
		return 0;
	if (pool_commit(pool))
		return -EIO;
	for (unsigned int i = 0; i < batch->count; i++)
		batch->grants[i].disk->map[batch->grants[i].index] =
			batch->grants[i].place | MAP_OWNED;
	return 0;
}

void allocator_trim(struct pool *pool, const _Atomic uint32_t *elements, uint64_t count)
{
	/* A hole in a file is space that its file system may give to another. */
	if (!pool->device.can_discard ||
	    (pool->device.file && file_worker_is_regular(pool->device.file)))
		return;
	for (uint64_t i = 0, run; i < count; i += run) {
		run = 1;
		if (!(elements[i] & MAP_OWNED))
			continue;
		while (i + run < count && elements[i + run] == elements[i] + run &&
		       run << pool->cluster_shift < MAX_TRIM_BYTES)
			run++;
		device_do(pool->image.channel, PVFS_OP_DISCARD,
			  offset_of(pool, MAP_PLACE(elements[i])), run << pool->cluster_shift,
			  NULL);
	}
}

/* Frees the whole clusters at the start of what is left of a discard. */
static int release(struct pool_disk *disk, uint64_t first, uint64_t count)
{
	struct pool *pool = disk->pool;
	_Atomic uint32_t freed[BATCH];
	uint32_t any = 0;
	int rc = 0;

	if (pool->failure)
		return -EIO;
	count = spdk_min(count, BATCH);
	for (uint64_t i = 0; i < count; i++)
		any |= freed[i] = atomic_exchange(&disk->map[first + i], 0);
	if (!any)
		return 0;
	pool_drain(pool);

	for (uint64_t i = 0; i < count && !rc; i++)
		rc = freed[i] ? store_release(&pool->store, disk->lvol, first + i) : 0;
	if (pool_fail(pool, rc) || pool_commit(pool))
		return -EIO;
	allocator_trim(pool, freed, count);
	return 0;
}

static struct pvfs_io *take_needy(struct pool *pool)
{
	struct pvfs_io *io = pool->needy;

	pool->needy = io->internal.next;
	if (!pool->needy)
		pool->needy_end = &pool->needy;
	return io;
}

/* Moves a disk's requests behind all others', so that one guest cannot keep the allocator. */
static void end_turn(struct pool *pool, const struct pool_disk *disk)
{
	struct pvfs_io *moved = NULL, **moved_end = &moved, **link = &pool->needy;

	for (struct pvfs_io *io; (io = *link);) {
		if (io->internal.whole.disk != disk) {
			link = &io->internal.next;
			continue;
		}
		*link = io->internal.next;
		*moved_end = io;
		moved_end = &io->internal.next;
	}
	*moved_end = NULL;
	*link = moved;
	pool->needy_end = moved ? moved_end : link;
}

static uint64_t next_cluster(const struct pool *pool, const struct pvfs_io *io)
{
	return (io->internal.whole.offset + io->internal.whole.progress) >> pool->cluster_shift;
}

/* Once for each step down, so that a guest cannot flood the log. */
static void warn_of_space(struct pool *pool, uint64_t available)
{
	uint64_t size = store_data_clusters(&pool->store);
	enum pool_warning warning = available == 0	  ? POOL_FULL :
				    available < size / 10 ? POOL_NEARLY_FULL :
							    POOL_ROOMY;

	if (available > size / 5)
		pool->warned = POOL_ROOMY;
	if (warning > pool->warned && pool->warned == POOL_ROOMY)
		SPDK_WARNLOG("pool %s is nearly full: under 10%% is left for thin volumes\n",
			     pool->image.header.name);
	if (warning > pool->warned && warning == POOL_FULL)
		SPDK_ERRLOG("pool %s is full: thin volumes' writes to new space fail\n",
			    pool->image.header.name);
	if (warning > pool->warned)
		pool->warned = warning;
}

/* A commit either frees or gives, so a cluster is never reused before its freeing is durable. */
static void serve_requests(struct pool *pool)
{
	struct batch batch = { .available = pool_space_available(pool_space(pool)) >>
					    pool->cluster_shift };
	struct pvfs_io *served[BATCH];
	unsigned int count = 0;

	if (pool_wants_release(pool->needy)) {
		struct pvfs_io *io = take_needy(pool);
		uint64_t left = io->internal.whole.length - io->internal.whole.progress;

		pool_resume(io, release(io->internal.whole.disk, next_cluster(pool, io),
					left >> pool->cluster_shift));
		return;
	}

	while (count < BATCH && pool->needy && !pool_wants_release(pool->needy)) {
		struct pvfs_io *io = served[count++] = take_needy(pool);

		io->internal.status =
			grant(&batch, io->internal.whole.disk, next_cluster(pool, io));
	}

	int rc = publish(pool, &batch);

	if (batch.thin)
		warn_of_space(pool, batch.available);
	for (unsigned int i = 0; i < count; i++)
		pool_resume(served[i], served[i]->internal.status ?: rc);
}

/* Returns whether there was anything to do. */
static bool fill_thick_volumes(struct pool *pool)
{
	uint64_t limit = spdk_min(spdk_max(BACKGROUND_BYTES >> pool->cluster_shift, 1), BATCH);
	struct batch batch = { 0 };
	struct pool_disk *disk;

	TAILQ_FOREACH(disk, &pool->disks, link) {
		while (!pool->failure && !disk->entry->thin && batch.count < limit &&
		       disk->filled < disk_clusters(disk)) {
			if (!disk->map[disk->filled])
				grant(&batch, disk, disk->filled);
			disk->filled++;
		}
	}
	return batch.count && publish(pool, &batch) == 0;
}

static void run(void *argument)
{
	struct pool *pool = argument;

	while (!pool->closing) {
		bool worked = true;

		fiber_lock(&pool->lock);
		if (pool->needy) {
			const struct pool_disk *first = pool->needy->internal.whole.disk;

			serve_requests(pool);
			end_turn(pool, first);
		} else {
			worked = fill_thick_volumes(pool);
		}
		fiber_unlock(&pool->lock);
		if (!worked)
			waiter_wait(&pool->allocator_work);
	}
	waiter_done(&pool->allocator_ended, 0);
}

static void receive(struct pvfs_io *io)
{
	struct pool *pool = io->internal.whole.disk->pool;

	io->internal.next = NULL;
	*pool->needy_end = io;
	pool->needy_end = &io->internal.next;
	allocator_wake(pool);
}

int allocator_start(struct pool *pool)
{
	pool->needy_end = &pool->needy;
	pool->allocator_mail.thread = spdk_get_thread();
	pool->allocator_mail.receive = receive;
	pool->cluster_buffer = spdk_dma_malloc(cluster_bytes(pool), IMAGE_PAGE, NULL);

	int rc = pool->cluster_buffer ? fiber_start(run, pool) : -ENOMEM;

	pool->allocator_runs = rc == 0;
	return rc;
}

void allocator_wake(struct pool *pool)
{
	waiter_done(&pool->allocator_work, 0);
}

void allocator_stop(struct pool *pool)
{
	pool->closing = true;
	allocator_wake(pool);
	if (pool->allocator_runs)
		waiter_wait(&pool->allocator_ended);
	spdk_dma_free(pool->cluster_buffer);
}

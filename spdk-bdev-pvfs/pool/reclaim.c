/* SPDX-License-Identifier: BSD-3-Clause */
#include "reclaim.h"

#include "drain.h"
#include "log.h"
#include "spdk/util.h"

/* Guests drop more meanwhile, and may move the array. */
static void release_dropped(struct forest *forest, size_t count, uint64_t unshared)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t before = forest->space.used;

		space_release(&forest->space, forest->dropped.items[i]);

		uint64_t freed = spdk_min(before - forest->space.used, unshared);

		unshared -= freed;
		forest->dropped_unshared -= freed;
		fiber_pace();
	}
	forest->dropped_unshared -= unshared;
	forest->dropped.count -= count;
	if (count)
		memmove(forest->dropped.items, forest->dropped.items + count,
			forest->dropped.count * sizeof(struct place_run));
}

static void wake_tidiers(struct pool *pool)
{
	if (forest_of(pool)->retired.count)
		worker_wake(&pool->collector);
	if (space_of(pool)->has_untrimmed && pool->base.wants_trims)
		worker_wake(&pool->trimmer);
	if (log_wants_checkpoint(pool))
		worker_wake(&pool->checkpointer);
}

static int reclaim_dropped(struct pool *pool)
{
	fiber_lock(&pool->reclaim_lock);

	struct forest *forest = forest_of(pool);
	size_t dropped = forest->dropped.count;
	uint64_t unshared = forest->dropped_unshared;
	int rc = log_commit(pool);

	if (!rc) {
		if (dropped)
			drain_requests(pool);
		release_dropped(forest, dropped, unshared);
		pool->reclaims++;
		wake_tidiers(pool);
	}
	fiber_unlock(&pool->reclaim_lock);
	return rc;
}

static void release_deleted(struct pool *pool)
{
	pool->releases++;

	struct family *family = contents_release_deleted(contents_of(pool));

	if (!TAILQ_EMPTY(&family->disks))
		contents_recount(contents_of(pool), family);
	family_put(family);
	pool->releases++;
	wake_tidiers(pool);
	worker_wake(&pool->compactor);
}

/* It may take seconds, so it has a lock of its own, for which no guest waits. */
int reclaim_deleted(struct pool *pool)
{
	fiber_lock(&pool->release_lock);

	size_t deleted = contents_of(pool)->deleted.count;
	int rc = reclaim_dropped(pool);

	while (!rc && deleted--)
		release_deleted(pool);
	fiber_unlock(&pool->release_lock);
	return rc;
}

void reclaim_work(void *context)
{
	struct pool *pool = context;

	/* A deletion whose commit failed has left its map. */
	if (reclaim_dropped(pool) == 0 && contents_of(pool)->deleted.count)
		worker_wake(&pool->compactor);
}

void reclaim_memory(void *context)
{
	struct pool *pool = context;
	struct forest *forest = forest_of(pool);
	typeof(forest->retired) retired = forest->retired;

	forest->retired = (typeof(retired)){ 0 };
	forest->retired_bytes = 0;
	drain_lookups(pool);
	for (size_t i = 0; i < retired.count; i++) {
		free(retired.items[i]);
		fiber_pace();
	}
	free((void *)retired.items);
}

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

static void release_deleted(struct pool *pool)
{
	pool->releases++;

	struct family *family = contents_release_deleted(contents_of(pool));

	if (!TAILQ_EMPTY(&family->disks))
		contents_recount(contents_of(pool), family);
	family_put(family);
	pool->releases++;
	worker_wake(&pool->compactor);
}

static int reclaim(struct pool *pool)
{
	struct forest *forest = forest_of(pool);
	size_t dropped = forest->dropped.count, deleted = contents_of(pool)->deleted.count;
	uint64_t unshared = forest->dropped_unshared;
	int rc = log_commit(pool);

	if (rc)
		return rc;
	if (dropped)
		drain_requests(pool);
	release_dropped(forest, dropped, unshared);
	while (deleted--)
		release_deleted(pool);
	pool->reclaims++;
	if (forest->retired.count)
		worker_wake(&pool->collector);
	if (forest->space.has_untrimmed && pool->base.wants_trims)
		worker_wake(&pool->trimmer);
	return 0;
}

int reclaim_places(struct pool *pool)
{
	fiber_lock(&pool->reclaim_lock);
	int rc = reclaim(pool);

	fiber_unlock(&pool->reclaim_lock);
	return rc;
}

void reclaim_work(void *pool)
{
	reclaim_places(pool);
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

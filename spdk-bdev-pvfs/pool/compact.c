/* SPDX-License-Identifier: BSD-3-Clause */
#include "compact.h"

#include "claims.h"
#include "drain.h"
#include "io/awaited.h"
#include "jobs/job.h"
#include "log.h"
#include "reclaim.h"
#include "spdk/env.h"

#define COPIES_AT_ONCE 8
#define RETRY_AFTER_US 10000000
#define RELEASE_POLL_US 1000

/* A round makes one move in each cluster of a leaf. */
struct round {
	struct pool *pool;
	struct family *family;
	uint8_t *buffers;  /* a cluster's for each copy */
	uint32_t releases; /* the pool's: a deletion may leave a shared place to one volume */
	struct move moves[CLUSTERS_PER_LEAF];
	unsigned int planned, made;
};

static void plan(struct round *round)
{
	struct pool *pool = round->pool;
	struct survey survey = { .leaf = pool->compaction.leaf };
	struct pool_disk *disk;

	fiber_lock(&pool->lock);
	round->releases = pool->releases;
	TAILQ_FOREACH(disk, &round->family->disks, link) {
		survey_add(&survey, forest_of(pool), &disk->map, disk->entry.kind == DISK_VOLUME);
		fiber_pace();
	}
	fiber_unlock(&pool->lock);

	for (size_t pair = 0; pair < survey.pairs.count; pair++) {
		survey_plan(&survey, pair, round->moves);
		fiber_pace();
	}
	for (unsigned int i = 0; i < CLUSTERS_PER_LEAF; i++)
		round->planned += round->moves[i].from != 0;
	survey_destroy(&survey);
}

/* A map that is deleted keeps its places until that is durable, and no survey has seen it. */
static bool still_holds(const struct round *round, const struct move *move)
{
	struct pool *pool = round->pool;

	return move->from && !pool->compaction.touched[move->cluster] &&
	       pool->releases == round->releases && !contents_of(pool)->deleted.count &&
	       !pool->is_closing && !round->family->wiping && !pool->is_marking_wipe;
}

static void transfer(struct round *round, struct io_group *group, enum pvfs_op op,
		     const struct move *move, uint8_t *buffer)
{
	uint64_t start = (op == PVFS_OP_READ ? move->from : move->to) * CLUSTER_BYTES;

	for (unsigned int left = move->blocks; left;) {
		unsigned int first = __builtin_ctz(left), count = __builtin_ctz(~(left >> first));

		io_group_submit(group, round->pool->job_channel, op, start + first * BLOCK_BYTES,
				count * BLOCK_BYTES, buffer + first * BLOCK_BYTES);
		left &= ~0U << (first + count);
	}
}

static int copy(struct round *round, const struct move *const *moves, unsigned int count)
{
	struct io_group group = { 0 };
	int rc = 0;

	for (enum pvfs_op op = PVFS_OP_READ; op <= PVFS_OP_WRITE && !rc; op++) {
		for (unsigned int i = 0; i < count; i++)
			transfer(round, &group, op, moves[i], round->buffers + i * CLUSTER_BYTES);
		rc = io_group_wait(&group);
	}
	return rc;
}

static void record_move(struct round *round, const struct move *move)
{
	struct pool *pool = round->pool;
	union any_record record = {
		.move = { { RECORD_MOVE, sizeof(record.move) },
			  round->family->id,
			  pool->compaction.leaf * CLUSTERS_PER_LEAF + move->cluster,
			  move->from,
			  move->to },
	};
	struct pool_disk *disk;

	pool->compaction.is_moving = true;
	log_record(pool, NULL, &record);
	/* A volume's next write may go to the new place, and its flush must then cover the move. */
	TAILQ_FOREACH(disk, &round->family->disks, link) {
		disk->changed_until = pool->journal.file->head;
		fiber_pace();
	}
	pool->compaction.is_moving = false;
	round->made++;
}

/* The extra reference to each target keeps guests from writing to its free blocks. */
static void move_some(struct round *round, unsigned int *next)
{
	struct pool *pool = round->pool;
	const struct move *moves[COPIES_AT_ONCE];
	unsigned int count = 0;

	for (; *next < CLUSTERS_PER_LEAF && count < COPIES_AT_ONCE; ++*next) {
		if (!still_holds(round, &round->moves[*next]))
			continue;
		moves[count] = &round->moves[*next];
		space_hold(space_of(pool), (struct place_run){ moves[count++]->to, 1 });
	}

	int rc = copy(round, moves, count);

	fiber_lock(&pool->lock);
	for (unsigned int i = 0; i < count; i++) {
		if (!rc && still_holds(round, moves[i]) && !pool->failure &&
		    log_has_room(pool, sizeof(struct move_record)) == 0)
			record_move(round, moves[i]);
		space_release(space_of(pool), (struct place_run){ moves[i]->to, 1 });
	}
	fiber_unlock(&pool->lock);
}

static void stop_watching(struct round *round)
{
	struct pool *pool = round->pool;
	struct pool_disk *disk;

	fiber_lock(&pool->lock);
	TAILQ_FOREACH(disk, &round->family->disks, link) {
		map_stop_watching(&disk->map, pool->compaction.leaf);
		fiber_pace();
	}
	pool->compaction.family = NULL;
	fiber_unlock(&pool->lock);
}

static void run_round(struct round *round, uint64_t leaf)
{
	struct pool *pool = round->pool;

	while (pool->releases % 2)
		fiber_sleep(RELEASE_POLL_US);
	memset(round->moves, 0, sizeof(round->moves));
	round->planned = round->made = 0;
	pool->compaction = (struct compaction){ .family = round->family, .leaf = leaf };
	claims_touch_compaction(pool);
	plan(round);

	/* The blocks that we fill must be free on the drive too, and for every request under way.
	 */
	if (round->planned && log_commit(pool) == 0) {
		drain_requests(pool);
		for (unsigned int next = 0; next < CLUSTERS_PER_LEAF;)
			move_some(round, &next);
	}
	stop_watching(round);
}

static void compact_family(struct round *round, struct job *job)
{
	for (uint64_t leaf = 0; !round->pool->is_closing && family_take_mark(round->family, &leaf);
	     leaf++) {
		job->done_bytes += LEAF_BYTES;
		if (job->total_bytes < job->done_bytes)
			job->total_bytes = job->done_bytes;
		if (job->is_cancelled)
			continue;
		do
			run_round(round, leaf);
		while (round->made);
		if (round->planned) {
			family_mark(round->family, leaf);
			worker_wake_in(&round->pool->compactor, RETRY_AFTER_US);
		}
		fiber_pace();
	}
}

void compact_work(void *context)
{
	struct round round = { .pool = context };
	ARRAY_OF(struct family *) families = { 0 };
	struct job job;

	job_begin(&job, "compact", round.pool->name, "");
	if (contents_of(round.pool)->deleted.count)
		reclaim_deleted(round.pool);
	LIST_FOREACH(round.family, &contents_of(round.pool)->families, link) {
		if (!round.family->marked_count)
			continue;
		round.family->references++;
		ARRAY_APPEND(families, round.family);
		job.total_bytes += round.family->marked_count * LEAF_BYTES;
	}
	if (families.count)
		round.buffers = spdk_dma_malloc(COPIES_AT_ONCE * CLUSTER_BYTES, PAGE_BYTES, NULL);
	for (size_t i = 0; i < families.count; i++) {
		round.family = families.items[i];
		if (round.buffers)
			compact_family(&round, &job);
		family_put(round.family);
	}
	spdk_dma_free(round.buffers);
	free((void *)families.items);
	job_end(&job, NULL);
}

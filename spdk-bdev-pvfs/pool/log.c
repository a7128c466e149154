/* SPDX-License-Identifier: BSD-3-Clause */
#include "log.h"

#include "capacity.h"
#include "io/awaited.h"
#include "spdk/log.h"
#include "spdk/string.h"
#include "spdk/util.h"

/* Guests leave this much of the journal to management. */
#define SPARE_JOURNAL_BYTES (UINT64_C(16) << 10)

/* How long a record waits if no guest flushes, and a failed pool before it tries again. */
#define COMMIT_AFTER_US 1000000
#define RECOVER_AFTER_US 1000000

/* Shorter logs are not worth a checkpoint: 16 MiB to read, or about 0.1 s to apply. */
#define QUICK_LOG_CHUNKS 256
#define QUICK_LOG_STEPS 131072

#define RETIRED_BYTES (UINT64_C(256) << 10)

static uint64_t waiting_bytes(const struct pool *pool)
{
	return pool->journal.file->head - pool->metadata.logged;
}

void log_record(struct pool *pool, struct pool_disk *disk, const union any_record *record)
{
	journal_append(&pool->journal, &record->record);
	/* Before the map changes: a zeroing that sees the change may be flushed at once. */
	if (disk)
		disk->changed_until = pool->journal.file->head;
	if (contents_apply(contents_of(pool), record, NULL))
		abort();

	if (waiting_bytes(pool) > JOURNAL_BYTES / 2)
		worker_wake(&pool->flusher);
	worker_wake_in(&pool->reclaimer, COMMIT_AFTER_US);
	if (forest_of(pool)->retired_bytes > RETIRED_BYTES)
		worker_wake(&pool->collector);
}

/* Whether the last checkpoint holds far more than the next one would. */
static bool checkpoint_is_stale(const struct pool *pool)
{
	return pool->metadata.checkpoint.chunks.count > capacity_checkpoint(pool) * 9 / 8 + 1;
}

static bool checkpoint_would_help(const struct pool *pool)
{
	if (pool->new_checkpoint.chunks.count || pool->obsolete.chunks.count)
		return true;
	return capacity_fits_checkpoint(pool) &&
	       (pool->metadata.log.chunks.count > 1 || checkpoint_is_stale(pool));
}

int log_has_room(struct pool *pool, uint64_t bytes)
{
	uint64_t waiting =
		waiting_bytes(pool) + pool->records_promised * sizeof(struct change_record) + bytes;
	uint64_t chunks = pool->metadata.log.chunks.count, more = waiting / CHUNK_PAYLOAD + 1;
	bool fits_journal = waiting <= JOURNAL_BYTES - SPARE_JOURNAL_BYTES;
	bool fits_log = chunks + more <= capacity_log_limit(pool) &&
			capacity_beyond_checkpoint(pool) >= (int64_t)(CHUNK_COPIES * more);

	if (fits_journal && fits_log)
		return 0;
	if (pool->failure)
		return -EIO;
	if (!fits_log && checkpoint_would_help(pool)) {
		pool->checkpoint_is_urgent = true;
		worker_wake(&pool->checkpointer);
		return -EAGAIN;
	}
	if (more > 1) {
		worker_wake(&pool->flusher);
		return -EAGAIN;
	}
	/* No checkpoint would help, as in a pool that was converted when full. Some is for
	 * deletions. */
	return capacity_free(pool) > CHUNK_COPIES * (more + 2) ? 0 : -ENOSPC;
}

bool log_fits_journal(const struct pool *pool, uint64_t bytes)
{
	return waiting_bytes(pool) + pool->records_promised * sizeof(struct change_record) +
		       bytes <=
	       JOURNAL_BYTES;
}

bool log_wants_checkpoint(const struct pool *pool)
{
	const struct contents *contents = &pool->metadata.contents;
	uint64_t chunks = pool->metadata.log.chunks.count;
	uint64_t steps = contents->steps - pool->steps_at_checkpoint;

	return pool->checkpoint_is_urgent || checkpoint_is_stale(pool) ||
	       chunks > capacity_log_limit(pool) / 2 ||
	       chunks > spdk_max(4 * capacity_checkpoint(pool), QUICK_LOG_CHUNKS) ||
	       steps > spdk_max(contents->forest.saved_bytes / (4 * sizeof(struct extent)),
				QUICK_LOG_STEPS);
}

const char *pool_failure_text(int rc)
{
	return rc == -EDQUOT ? "the file system that holds the pool is full" : spdk_strerror(-rc);
}

int log_fail(struct pool *pool, int rc)
{
	if (!pool->failure && pool->is_started)
		SPDK_ERRLOG("pool %s cannot write its metadata, and keeps trying: %s\n", pool->name,
			    pool_failure_text(rc));
	pool->failure = rc;
	worker_wake_in(&pool->checkpointer, RECOVER_AFTER_US);
	return rc;
}

int log_flush_drive(struct pool *pool)
{
	int rc = io_do(pool->channel, PVFS_OP_FLUSH, 0, 0, NULL);

	pool->journal.file->is_suspect = rc && !pool->base.writes_last;
	return rc;
}

/* A record never spans two pages, so that a log that ends anywhere ends with a whole one. */
static void fill_page(const struct journal *journal, struct page *page, uint64_t *position,
		      uint64_t end)
{
	union any_record record;

	memset(page, 0, sizeof(*page));
	for (; *position < end; *position += record.record.size) {
		if (!journal_read(journal, *position, &record))
			abort();
		if (page->used + record.record.size > PAGE_PAYLOAD)
			break;
		memcpy(page->payload + page->used, &record, record.record.size);
		page->used += record.record.size;
	}
}

int log_write(struct pool *pool, struct stream *log, uint64_t *position)
{
	uint64_t end = pool->journal.file->head;
	int rc = log_flush_drive(pool);

	if (rc || *position == end)
		return rc;
	log->durable_before = log->end.number;
	while (*position < end) {
		unsigned int count = 0;

		while (count < stream_room(log) && *position < end)
			fill_page(&pool->journal, &pool->log_pages[count++], position, end);
		rc = stream_write(log, space_of(pool), pool->channel, pool->log_pages, count);
		if (rc)
			return rc;
	}
	return log_flush_drive(pool);
}

void log_advance(struct pool *pool, uint64_t position)
{
	pool->metadata.logged = position;
	pool->journal.file->tail = position;
	pool->durable_until = position;
}

static int commit(struct pool *pool, uint64_t wanted)
{
	uint64_t position = pool->metadata.logged;

	if (pool->failure)
		return pool->failure;
	if (position >= wanted)
		return 0;

	int rc = log_write(pool, &pool->metadata.log, &position);

	if (rc) {
		/* Its last pages may or may not be there. */
		pool->needs_new_log = true;
		return log_fail(pool, rc);
	}
	log_advance(pool, position);
	if (log_wants_checkpoint(pool))
		worker_wake(&pool->checkpointer);
	return 0;
}

static int commit_in_turn(struct pool *pool, uint64_t wanted)
{
	fiber_lock(&pool->log_lock);
	int rc = commit(pool, wanted);

	fiber_unlock(&pool->log_lock);
	return rc;
}

int log_commit(struct pool *pool)
{
	return commit_in_turn(pool, pool->journal.file->head);
}

int log_commit_and_flush(struct pool *pool)
{
	return commit_in_turn(pool, UINT64_MAX);
}

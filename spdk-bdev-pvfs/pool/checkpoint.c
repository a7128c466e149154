/* SPDX-License-Identifier: BSD-3-Clause */
#include "checkpoint.h"

#include "capacity.h"
#include "log.h"
#include "spdk/env.h"
#include "spdk/log.h"
#include "spdk/util.h"

/* Packs records into pages. Unlike the log's, they may span several. */
struct writer {
	struct pool *pool;
	struct page *pages; /* a chunk of them */
	uint64_t filled;    /* bytes of their payloads */
	uint8_t *record;
	struct map_saver saver;
};

static int write_pages(struct writer *writer)
{
	struct pool *pool = writer->pool;
	/* It is a job, unless guests are waiting for it. */
	bool is_awaited = pool->checkpoint_is_urgent || pool->needs_new_log || !pool->is_started;
	unsigned int count = (unsigned int)spdk_divide_round_up(writer->filled, PAGE_PAYLOAD);
	int rc = count ? stream_write(&pool->new_checkpoint, space_of(pool),
				      is_awaited ? pool->channel : pool->job_channel, writer->pages,
				      count) :
			 0;

	memset(writer->pages, 0, (size_t)count * PAGE_BYTES);
	writer->filled = 0;
	return rc;
}

static int put(struct writer *writer, const uint8_t *bytes, size_t size)
{
	for (size_t part; size; bytes += part, size -= part) {
		struct page *page = &writer->pages[writer->filled / PAGE_PAYLOAD];

		part = spdk_min(size, PAGE_PAYLOAD - page->used);
		memcpy(page->payload + page->used, bytes, part);
		page->used += part;
		writer->filled += part;

		int rc = writer->filled == CHUNK_PAYLOAD ? write_pages(writer) : 0;

		if (rc)
			return rc;
	}
	fiber_pace();
	return 0;
}

static int put_disk(struct writer *writer, const struct pool_disk *disk)
{
	struct record node = { .type = RECORD_NODE };
	struct disk_record record;
	size_t size;

	entry_write(&record, disk->id, &disk->entry);
	while ((size = map_save_node(&writer->saver, &disk->map, writer->record + sizeof(node),
				     &record.root))) {
		node.size = (uint16_t)(sizeof(node) + size);

		int rc = put(writer, memcpy(writer->record, &node, sizeof(node)), node.size);

		if (rc)
			return rc;
	}
	record.family = disk->family->id;
	record.parent = disk->parent;
	record.generation = disk->map.generation;
	return put(writer, (const uint8_t *)&record, record.record.size);
}

static int write_contents(struct pool *pool, struct header_body *body)
{
	struct writer writer = {
		.pool = pool,
		.pages = spdk_dma_zmalloc(CLUSTER_BYTES, PAGE_BYTES, NULL),
		.record = memory_allocate(MAX_SAVED_NODE_BYTES),
		.saver.checkpoint = ++pool->checkpoints,
	};
	int rc = writer.pages ? stream_begin(&pool->new_checkpoint, space_of(pool)) : -ENOMEM;

	body->checkpoint = pool->new_checkpoint.end;
	for (size_t i = 0; i < contents_of(pool)->disks.count && !rc; i++)
		rc = put_disk(&writer, contents_of(pool)->disks.items[i]);
	if (!rc)
		rc = write_pages(&writer);
	if (!rc)
		stream_finish(&pool->new_checkpoint, space_of(pool));
	body->checkpoint_end = pool->new_checkpoint.end.number;
	spdk_dma_free(writer.pages);
	free(writer.record);
	return rc;
}

/* Or the next stream would take the same places, and a bad sector would fail them all. */
static void avoid_failed_chunk(struct pool *pool, struct stream *stream)
{
	if (stream->has_failed)
		ARRAY_APPEND(pool->unwritable.chunks, stream->chunks.items[--stream->chunks.count]);
}

/* The whole drive may have been failing. Only while the header on the drive is the pool's own. */
static void forgive_oldest_chunk(struct pool *pool)
{
	struct stream forgiven = { 0 };

	if (pool->unwritable.chunks.count > MAX_UNWRITABLE || !capacity_fits_checkpoint(pool))
		stream_hand_over(&pool->unwritable, &forgiven, 1);
	stream_free(&forgiven, space_of(pool));
}

static void abandon(struct pool *pool, struct stream *stream)
{
	avoid_failed_chunk(pool, stream);
	stream_free(stream, space_of(pool));
	forgive_oldest_chunk(pool);
}

int checkpoint_write_header(struct pool *pool)
{
	int rc = header_write(pool->channel, &pool->metadata.header);

	pool->needs_header = rc != 0;
	if (rc)
		return log_fail(pool, rc);
	space_give_back(space_of(pool), pool->old_image);
	pool->old_image.count = 0;
	stream_free(&pool->obsolete, space_of(pool));
	forgive_oldest_chunk(pool);
	return 0;
}

static void replace_stream(struct pool *pool, struct stream *old, struct stream *new)
{
	avoid_failed_chunk(pool, old);
	stream_hand_over(old, &pool->obsolete, SIZE_MAX);
	stream_free(old, space_of(pool));
	*old = *new;
	*new = (struct stream){ 0 };
}

/* The log goes on as it is, and the checkpoint takes the place of its beginning. */
static int write_beside_log(struct pool *pool, struct header_body *body)
{
	struct metadata *metadata = &pool->metadata;
	int rc = log_commit(pool);

	if (rc)
		return rc;

	/* No other commit has begun yet. */
	size_t earlier_chunks = metadata->log.chunks.count - 1;

	body->log = metadata->log.end;
	body->journal_position = metadata->logged;
	rc = write_contents(pool, body);
	/* It may have some of the changes since it began, and needs them all to be whole. */
	if (!rc)
		rc = log_commit_and_flush(pool);
	if (rc)
		return rc;
	body->log_end = metadata->log.end.number;
	stream_hand_over(&metadata->log, &pool->obsolete, earlier_chunks);
	return 0;
}

/* Nothing is committed meanwhile, since the pool has failed or has not started. */
static int write_with_new_log(struct pool *pool, struct header_body *body)
{
	uint64_t position = body->journal_position = pool->journal.file->head;
	int rc = log_flush_drive(pool);

	if (!rc)
		rc = stream_begin(&pool->new_log, space_of(pool));
	body->log = pool->new_log.end;
	if (!rc)
		rc = write_contents(pool, body);
	if (rc)
		return rc;

	fiber_lock(&pool->log_lock);
	rc = log_write(pool, &pool->new_log, &position);
	fiber_unlock(&pool->log_lock);
	if (rc)
		return rc;
	body->log_end = pool->new_log.end.number;
	replace_stream(pool, &pool->metadata.log, &pool->new_log);
	pool->new_log_ends_at = position;
	pool->needs_new_log = false;
	return 0;
}

int checkpoint_write(struct pool *pool)
{
	struct header_body body = pool->metadata.header.body;
	uint64_t steps = contents_of(pool)->steps;

	int rc = pool->needs_new_log ? write_with_new_log(pool, &body) :
				       write_beside_log(pool, &body);

	if (rc) {
		abandon(pool, &pool->new_checkpoint);
		abandon(pool, &pool->new_log);
		return log_fail(pool, rc);
	}
	replace_stream(pool, &pool->metadata.checkpoint, &pool->new_checkpoint);
	pool->metadata.header.body = body;
	pool->steps_at_checkpoint = steps;
	rc = checkpoint_write_header(pool);
	pool->checkpoint_is_urgent = false;
	return rc;
}

int checkpoint_recover(struct pool *pool)
{
	if (!pool->failure)
		return 0;

	/* A commit that began before the failure may still be under way. */
	fiber_lock(&pool->log_lock);
	fiber_unlock(&pool->log_lock);

	/* First, so that no more than two checkpoints are ever kept. */
	int rc = pool->needs_header ? checkpoint_write_header(pool) : 0;

	if (!rc && pool->needs_new_log)
		rc = checkpoint_write(pool);
	if (rc)
		return rc;
	if (pool->new_log_ends_at > pool->metadata.logged)
		log_advance(pool, pool->new_log_ends_at);
	pool->failure = 0;
	if (pool->is_started)
		SPDK_NOTICELOG("pool %s writes its metadata again\n", pool->name);
	worker_wake(&pool->reclaimer);
	return 0;
}

void checkpoint_work(void *context)
{
	struct pool *pool = context;

	fiber_lock(&pool->lock);
	if (checkpoint_recover(pool) == 0 && log_wants_checkpoint(pool) &&
	    capacity_fits_checkpoint(pool))
		checkpoint_write(pool);
	fiber_unlock(&pool->lock);
}

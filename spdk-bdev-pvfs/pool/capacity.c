/* SPDX-License-Identifier: BSD-3-Clause */
#include "capacity.h"

#include "spdk/log.h"
#include "spdk/util.h"

/* In chunks. Each stream holds one that it has not begun, and its last may be nearly empty. */
#define LEAST_LOG 8
#define STREAM_ENDS 4

/* With this, a pool of thick volumes that are written at random stays within the fixed part. */
#define METADATA_FRACTION 128

static uint64_t chunks_for(uint64_t bytes)
{
	return bytes / CHUNK_PAYLOAD + 1;
}

/* The log gets as much as a checkpoint, or writing checkpoints would cost more than the data. */
static uint64_t places_for(uint64_t bytes)
{
	return HEADER_COPIES + CHUNK_COPIES * (3 * chunks_for(bytes) + LEAST_LOG + STREAM_ENDS);
}

uint64_t capacity_for_metadata(uint64_t places)
{
	return places_for(0) + places / METADATA_FRACTION;
}

static uint64_t metadata_room(const struct pool *pool, uint64_t more_bytes)
{
	const struct contents *contents = &pool->metadata.contents;
	uint64_t needed = places_for(contents->forest.saved_bytes + contents->record_bytes +
				     contents->promised_bytes + more_bytes);

	return spdk_max(pool->metadata.header.body.metadata_places, needed);
}

static uint64_t metadata_held(const struct pool *pool)
{
	return HEADER_COPIES + stream_places(&pool->metadata.checkpoint) +
	       stream_places(&pool->metadata.log) + stream_places(&pool->new_checkpoint) +
	       stream_places(&pool->new_log) + stream_places(&pool->obsolete) +
	       stream_places(&pool->unwritable) + pool->old_image.count;
}

/* What is about to be free counts as free. */
static uint64_t data_places(const struct pool *pool)
{
	const struct forest *forest = &pool->metadata.contents.forest;

	return forest->space.used - metadata_held(pool) - pool->trimming - forest->dropped_unshared;
}

int64_t capacity_spare(const struct pool *pool)
{
	const struct contents *contents = &pool->metadata.contents;

	return (int64_t)(contents->forest.space.places - metadata_room(pool, 0) -
			 data_places(pool) - contents->reserved);
}

bool capacity_has_room_for(const struct pool *pool, uint64_t bytes, uint64_t leaving)
{
	uint64_t room = metadata_room(pool, bytes);

	return room == pool->metadata.header.body.metadata_places ||
	       capacity_spare(pool) >= (int64_t)(room - metadata_room(pool, 0) + leaving);
}

uint64_t capacity_free(const struct pool *pool)
{
	const struct space *space = &pool->metadata.contents.forest.space;

	return space->places - space->used;
}

uint64_t capacity_checkpoint(const struct pool *pool)
{
	const struct contents *contents = &pool->metadata.contents;

	return chunks_for(contents->forest.saved_bytes + contents->record_bytes);
}

int64_t capacity_beyond_checkpoint(const struct pool *pool)
{
	uint64_t needed = CHUNK_COPIES * (capacity_checkpoint(pool) + STREAM_ENDS);

	return (int64_t)(capacity_free(pool) - needed +
			 spdk_min(stream_places(&pool->new_checkpoint), needed));
}

bool capacity_fits_checkpoint(const struct pool *pool)
{
	return capacity_beyond_checkpoint(pool) >= -(int64_t)CHUNK_COPIES * STREAM_ENDS / 2;
}

int64_t capacity_ready(const struct pool *pool)
{
	int64_t beyond_room =
		(int64_t)(capacity_free(pool) + metadata_held(pool) - metadata_room(pool, 0));

	/* The last checkpoint may be from when the maps were much larger. */
	return spdk_min(beyond_room, capacity_beyond_checkpoint(pool));
}

struct pool_space pool_space(const struct pool *pool)
{
	const struct header_body *body = &pool->metadata.header.body;
	uint64_t size = pool->metadata.contents.forest.space.places - body->metadata_places;
	uint64_t reserved = spdk_min(pool->metadata.contents.reserved, size);
	int64_t spare = capacity_spare(pool);
	uint64_t available = spare > 0 ? (uint64_t)spare : 0;

	return (struct pool_space){
		.size = size * CLUSTER_BYTES,
		.used = (size - reserved - available) * CLUSTER_BYTES,
		.reserved = reserved * CLUSTER_BYTES,
		.available = available * CLUSTER_BYTES,
	};
}

uint64_t capacity_log_limit(const struct pool *pool)
{
	return (metadata_room(pool, 0) - HEADER_COPIES) / CHUNK_COPIES -
	       2 * capacity_checkpoint(pool) - STREAM_ENDS;
}

/* Once for each step down, so that a guest cannot flood the log. */
void capacity_warn(struct pool *pool)
{
	struct pool_space space = pool_space(pool);
	enum pool_warning warning = space.available == 0	      ? POOL_FULL :
				    space.available < space.size / 10 ? POOL_NEARLY_FULL :
									POOL_ROOMY;

	if (space.available > space.size / 5)
		pool->warned = POOL_ROOMY;
	if (warning <= pool->warned)
		return;
	if (pool->warned == POOL_ROOMY)
		SPDK_WARNLOG("pool %s is nearly full: under 10%% is left for thin volumes\n",
			     pool->name);
	if (warning == POOL_FULL)
		SPDK_ERRLOG("pool %s is full: thin volumes' writes to new space fail\n",
			    pool->name);
	pool->warned = warning;
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "stream.h"

#include "io/awaited.h"
#include "spdk/crc32.h"
#include "spdk/env.h"

_Static_assert(sizeof(struct page) == PAGE_BYTES, "the format is fixed");

static uint32_t page_crc(const struct page *page)
{
	return ~spdk_crc32c_update(&page->previous_crc, PAGE_BYTES - sizeof(page->crc), ~0U);
}

static uint64_t page_offset(struct chunk chunk, int copy, uint64_t number)
{
	return chunk.places[copy] * CLUSTER_BYTES + number % CHUNK_PAGES * PAGE_BYTES;
}

static void give_back(struct space *space, struct chunk *chunk)
{
	for (int copy = 0; copy < CHUNK_COPIES; copy++) {
		if (chunk->places[copy])
			space_give_back(space, (struct place_run){ chunk->places[copy], 1 });
	}
	*chunk = (struct chunk){ 0 };
}

/* The copies come from the pool's two ends, so that one fault is unlikely to hit both. */
static int allocate(struct space *space, struct chunk *chunk)
{
	for (int copy = 0; copy < CHUNK_COPIES; copy++)
		chunk->places[copy] = space_allocate_at_end(space, copy);
	if (chunk->places[CHUNK_COPIES - 1])
		return 0;
	give_back(space, chunk);
	return -ENOSPC;
}

int stream_begin(struct stream *stream, struct space *space)
{
	int rc = allocate(space, &stream->end.chunk);

	stream->end.stream = random_id();
	if (!rc)
		ARRAY_APPEND(stream->chunks, stream->end.chunk);
	return rc;
}

unsigned int stream_room(const struct stream *stream)
{
	return CHUNK_PAGES - stream->end.number % CHUNK_PAGES;
}

int stream_write(struct stream *stream, struct space *space, struct layer_channel *channel,
		 struct page *pages, unsigned int count)
{
	struct stream_position end = stream->end;
	struct io_group group = { 0 };

	if (!stream->next.places[0] && allocate(space, &stream->next))
		return -ENOSPC;
	for (struct page *page = pages; page < pages + count; page++) {
		page->previous_crc = end.previous_crc;
		page->stream = end.stream;
		page->number = end.number++;
		page->durable_before = stream->durable_before;
		page->salt = stream->salt;
		page->next = stream->next;
		end.previous_crc = page->crc = page_crc(page);
	}
	for (int copy = 0; copy < CHUNK_COPIES; copy++)
		io_group_submit(&group, channel, PVFS_OP_WRITE,
				page_offset(end.chunk, copy, pages->number),
				(uint64_t)count * PAGE_BYTES, pages);

	int rc = io_group_wait(&group);

	stream->has_failed = rc != 0;
	if (rc)
		return rc;
	if (end.number % CHUNK_PAGES == 0) {
		end.chunk = stream->next;
		stream->next = (struct chunk){ 0 };
		ARRAY_APPEND(stream->chunks, end.chunk);
	}
	stream->end = end;
	return 0;
}

void stream_finish(struct stream *stream, struct space *space)
{
	give_back(space, &stream->next);
	if (stream->end.number % CHUNK_PAGES == 0)
		give_back(space, &stream->chunks.items[--stream->chunks.count]);
}

uint64_t stream_places(const struct stream *stream)
{
	return CHUNK_COPIES * (stream->chunks.count + (stream->next.places[0] != 0));
}

void stream_hand_over(struct stream *from, struct stream *to, size_t count)
{
	if (count == SIZE_MAX && from->next.places[0]) {
		ARRAY_APPEND(to->chunks, from->next);
		from->next = (struct chunk){ 0 };
	}
	if (count > from->chunks.count)
		count = from->chunks.count;
	if (!count)
		return;
	for (size_t i = 0; i < count; i++)
		ARRAY_APPEND(to->chunks, from->chunks.items[i]);
	from->chunks.count -= count;
	memmove(from->chunks.items, from->chunks.items + count,
		from->chunks.count * sizeof(struct chunk));
}

void stream_free(struct stream *stream, struct space *space)
{
	give_back(space, &stream->next);
	while (stream->chunks.count) {
		give_back(space, &stream->chunks.items[--stream->chunks.count]);
		fiber_pace();
	}
	free(stream->chunks.items);
	*stream = (struct stream){ 0 };
}

/* Both copies of a chunk. A page that could not be read is zeros. */
struct chunk_pages {
	struct page copies[CHUNK_COPIES][CHUNK_PAGES];
	uint8_t unreadable_copies[CHUNK_PAGES];
};

static bool lies_in(const struct space *space, struct chunk chunk)
{
	for (int copy = 0; copy < CHUNK_COPIES; copy++) {
		if (!chunk.places[copy] || chunk.places[copy] >= space->places)
			return false;
	}
	return true;
}

static void read_chunk(struct layer_channel *channel, struct chunk chunk, struct chunk_pages *pages)
{
	struct io_group group = { 0 };

	memset(pages->unreadable_copies, 0, sizeof(pages->unreadable_copies));
	for (int copy = 0; copy < CHUNK_COPIES; copy++)
		io_group_submit(&group, channel, PVFS_OP_READ, page_offset(chunk, copy, 0),
				CLUSTER_BYTES, pages->copies[copy]);
	if (io_group_wait(&group) == 0)
		return;

	for (int copy = 0; copy < CHUNK_COPIES; copy++) {
		for (int i = 0; i < CHUNK_PAGES; i++) {
			struct page *page = &pages->copies[copy][i];

			if (io_do(channel, PVFS_OP_READ, page_offset(chunk, copy, i), PAGE_BYTES,
				  page)) {
				memset(page, 0, sizeof(*page));
				pages->unreadable_copies[i]++;
			}
		}
	}
}

static bool is_of(const struct page *page, uint64_t stream)
{
	return page->stream == stream && page->used <= PAGE_PAYLOAD && page->crc == page_crc(page);
}

static const struct page *page_at(const struct chunk_pages *pages, const struct stream_position *at,
				  unsigned int *bad_copies)
{
	const struct page *first = &pages->copies[0][at->number % CHUNK_PAGES];
	const struct page *second = &pages->copies[1][at->number % CHUNK_PAGES];

	for (const struct page *page = first; page <= second; page += CHUNK_PAGES) {
		if (page->number == at->number && page->previous_crc == at->previous_crc &&
		    is_of(page, at->stream)) {
			*bad_copies += memcmp(first, second, PAGE_BYTES) != 0;
			return page;
		}
	}
	return NULL;
}

/* Whether a page here shows that the one at `end` was once durable. It also finds the next chunk.
 */
static bool shows_loss(const struct chunk_pages *pages, const struct stream_position *end,
		       struct chunk *next)
{
	for (int copy = 0; copy < CHUNK_COPIES; copy++) {
		for (const struct page *page = pages->copies[copy];
		     page < pages->copies[copy] + CHUNK_PAGES; page++) {
			if (!is_of(page, end->stream))
				continue;
			if (page->durable_before > end->number)
				return true;
			if (page->number / CHUNK_PAGES == end->number / CHUNK_PAGES)
				*next = page->next;
		}
	}
	return false;
}

/* A page is missing. Either a power cut came before it was durable, or it is damaged. */
static int judge_end(const struct stream *stream, const struct space *space,
		     const struct stream_reading *reading, struct chunk_pages *pages)
{
	const struct stream_position *end = &stream->end;
	struct chunk next = { 0 };

	if (pages->unreadable_copies[end->number % CHUNK_PAGES] == CHUNK_COPIES)
		return -EIO;
	if (end->number < reading->end || shows_loss(pages, end, &next))
		return -EUCLEAN;
	if (!lies_in(space, next))
		return 0;
	read_chunk(reading->channel, next, pages);
	return shows_loss(pages, end, &next) ? -EUCLEAN : 0;
}

static int read_pages(struct stream *stream, struct space *space,
		      const struct stream_reading *reading, struct chunk_pages *pages)
{
	struct stream_position *end = &stream->end;

	while (end->number < reading->end || reading->may_go_on) {
		if (!stream->chunks.count || end->number % CHUNK_PAGES == 0) {
			if (!lies_in(space, end->chunk))
				return -EUCLEAN;
			for (int copy = 0; copy < CHUNK_COPIES; copy++)
				space_hold(space, (struct place_run){ end->chunk.places[copy], 1 });
			ARRAY_APPEND(stream->chunks, end->chunk);
			read_chunk(reading->channel, end->chunk, pages);
		}

		const struct page *page = page_at(pages, end, reading->bad_copies);

		if (!page)
			return judge_end(stream, space, reading, pages);

		int rc = reading->take(reading->context, page->payload, page->used);

		if (rc)
			return rc;
		end->previous_crc = page->crc;
		if (++end->number % CHUNK_PAGES == 0)
			end->chunk = page->next;
	}
	return 0;
}

int stream_read(struct stream *stream, struct space *space, const struct stream_position *start,
		const struct stream_reading *reading)
{
	struct chunk_pages *pages = spdk_dma_malloc(sizeof(*pages), PAGE_BYTES, NULL);

	if (!pages)
		return -ENOMEM;
	*stream = (struct stream){ .end = *start, .salt = random_id() };

	int rc = read_pages(stream, space, reading, pages);

	spdk_dma_free(pages);
	return rc;
}

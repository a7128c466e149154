/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A stream of metadata pages in a pool's own space: a checkpoint, or the log.
 *
 * It is a chain of *chunks*. A chunk is two places, which hold the same 16 pages. A page is written
 * only once, so a torn write cannot harm an earlier one. Each has a checksum, that of the page
 * before it, and the stream's random id: so neither an older page nor a guest's data that is left
 * in a place can pass for the next page.
 *
 * For fibers.
 */
#pragma once

#include "io/layer.h"
#include "map/memory.h"
#include "map/space.h"
#include "pvfs/volume.h"
#include "support/random.h"

#define PAGE_BYTES 4096
#define PAGE_PAYLOAD 4032
#define CHUNK_PAGES 16
#define CHUNK_PAYLOAD ((uint64_t)CHUNK_PAGES * PAGE_PAYLOAD)
#define CHUNK_COPIES 2

struct chunk {
	uint64_t places[CHUNK_COPIES];
};

struct page {
	uint32_t crc; /* of all that follows it */
	uint32_t previous_crc;
	uint64_t stream, number;
	uint64_t durable_before; /* all pages with lower numbers were, when this one was written */
	uint64_t salt;		 /* another each time that the pool is opened */
	struct chunk next;
	uint32_t used; /* of the payload */
	uint32_t reserved;
	uint8_t payload[PAGE_PAYLOAD];
};

/* Where a page is, and how to know it. */
struct stream_position {
	uint64_t stream, number;
	struct chunk chunk;
	uint32_t previous_crc;
	uint32_t reserved;
};

/* Zeros make one that has not begun. */
struct stream {
	struct stream_position end;
	uint64_t durable_before, salt;
	ARRAY_OF(struct chunk) chunks; /* the last is the end's */
	struct chunk next;	       /* zeros until it is allocated */
	bool has_failed;	       /* to write its last chunk */
};

int stream_begin(struct stream *stream, struct space *space);

/* How many pages the next call may write. */
unsigned int stream_room(const struct stream *stream);

/* The pages have their `used` and their payloads, with zeros after that. Nothing is flushed. */
int stream_write(struct stream *stream, struct space *space, struct layer_channel *channel,
		 struct page *pages, unsigned int count);

/* For a stream that will not grow. It gives back the chunks that have no pages. */
void stream_finish(struct stream *stream, struct space *space);

uint64_t stream_places(const struct stream *stream);

/* Moves the first `count` chunks, or with SIZE_MAX all, to another stream's list. */
void stream_hand_over(struct stream *from, struct stream *to, size_t count);
/* Gives back its places, and makes it zeros. */
void stream_free(struct stream *stream, struct space *space);

struct stream_reading {
	struct layer_channel *channel;
	uint64_t end;	/* it is damaged if it has fewer pages */
	bool may_go_on; /* past that end */
	/* An error from this ends the reading. */
	int (*take)(void *context, const uint8_t *payload, size_t size);
	void *context;
	unsigned int *bad_copies; /* grows by one for each page that only one copy has */
};

/*
 * Reads from a position on, and holds the chunks. The stream can then be written on from its end.
 * Gives -EUCLEAN if both copies of a page are damaged.
 */
int stream_read(struct stream *stream, struct space *space, const struct stream_position *start,
		const struct stream_reading *reading);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Buffers of our own, which any drive can reach.
 *
 * They come from SPDK's pool. Each user on a thread takes a bounded share of it, and never waits
 * for the pool: with that empty, it goes on through a buffer or two from SPDK's heap.
 */
#pragma once

#include "spdk/thread.h"

#define BUFFER_MAX_BYTES (UINT32_C(128) << 10)

struct buffer {
	void *bytes; /* NULL is none */
	uint32_t length;
	bool is_from_heap;
};

struct buffer_share {
	struct spdk_io_channel *pool;
	uint64_t bytes; /* that it holds */
};

/* For the application thread, as the module starts and stops. */
int buffers_start(void);
void buffers_stop(void);

int buffer_share_open(struct buffer_share *share);
void buffer_share_close(struct buffer_share *share);

/* False if the caller must wait for one that the share holds. If it holds none, memory is out. */
bool buffer_take(struct buffer_share *share, struct buffer *buffer, uint64_t length);
/* These two do nothing with a buffer that is none. */
void buffer_put(struct buffer_share *share, struct buffer *buffer);
void buffer_hand_over(struct buffer_share *from, struct buffer_share *to,
		      const struct buffer *buffer);

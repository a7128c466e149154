/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How a pool's places are shared between data, thick volumes' reservations and metadata.
 *
 * Metadata needs room for two checkpoints and a log, all in two copies. A fixed part of the pool is
 * kept back for that. If the maps outgrow it, they take from what thin volumes could have had.
 */
#pragma once

#include "state.h"

/* In bytes. */
struct pool_space {
	uint64_t size, used;
	uint64_t reserved; /* free, but promised to thick volumes */
	uint64_t available;
};

struct pool_space pool_space(const struct pool *pool);

/* What to keep back for metadata in a new pool of so many places. */
uint64_t capacity_for_metadata(uint64_t places);

/* Places that thin volumes may still take. It may be negative. */
int64_t capacity_spare(const struct pool *pool);

/* Whether the metadata may grow by so much: within its fixed part, or `leaving` so many spare. */
bool capacity_has_room_for(const struct pool *pool, uint64_t bytes, uint64_t leaving);

/* Places that can be written at once and leave the metadata its room. It may be negative. */
int64_t capacity_ready(const struct pool *pool);
uint64_t capacity_free(const struct pool *pool);

/* In chunks: a checkpoint, at most; and how long the log may grow. */
uint64_t capacity_checkpoint(const struct pool *pool);
uint64_t capacity_log_limit(const struct pool *pool);

/* Free places that the next checkpoint does not need. Without it, no failure can be mended. */
int64_t capacity_beyond_checkpoint(const struct pool *pool);

/* Whether one can begin. That takes a little less than is kept free for it. */
bool capacity_fits_checkpoint(const struct pool *pool);

/* Logs it if the pool has come to be full, or nearly. */
void capacity_warn(struct pool *pool);

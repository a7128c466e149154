/* SPDX-License-Identifier: BSD-3-Clause */
/* A record's way from the journal into the log on the drive. */
#pragma once

#include "state.h"

/*
 * Puts a record in the journal, and then applies it. `disk` is the volume whose next flush must
 * make it durable, or NULL. A guest's record needs log_has_room() first.
 */
void log_record(struct pool *pool, struct pool_disk *disk, const union any_record *record);

/* 0, or -EAGAIN once it has started what will make room, or an error if nothing can. */
int log_has_room(struct pool *pool, uint64_t bytes);

/* For management, which may take what guests leave. */
bool log_fits_journal(const struct pool *pool, uint64_t bytes);

bool log_wants_checkpoint(const struct pool *pool);

/* Notes that the metadata could not be written, and returns `rc`. */
int log_fail(struct pool *pool, int rc);

const char *pool_failure_text(int rc);

/* The rest is for fibers. This makes all records so far durable. It fails until a recovery. */
int log_commit(struct pool *pool);
/* Also flushes the drive if there are none. */
int log_commit_and_flush(struct pool *pool);

/*
 * With the log's lock held: flushes, writes the journal from `*position` on to that stream, and
 * flushes again. `*position` moves past what it has written.
 */
int log_write(struct pool *pool, struct stream *log, uint64_t *position);
/* Says that the records before `position` are durable. */
void log_advance(struct pool *pool, uint64_t position);
int log_flush_drive(struct pool *pool);

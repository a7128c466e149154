/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Checkpoints: all of a pool's contents, written to new places, so that the log before them can go.
 * Guests go on meanwhile. A checkpoint also repairs damage, converts a pool of format 1, and is how
 * a pool recovers after it could not write.
 *
 * For fibers that hold the pool's lock.
 */
#pragma once

#include "state.h"

/* So many chunks whose writes failed are avoided. */
#define MAX_UNWRITABLE 3

int checkpoint_write(struct pool *pool);

/* 0 at once unless the pool has failed. */
int checkpoint_recover(struct pool *pool);

/* Writes the header as it is in memory. */
int checkpoint_write_header(struct pool *pool);

/* The checkpointer's work. It takes the lock. */
void checkpoint_work(void *pool);

/* SPDX-License-Identifier: BSD-3-Clause */
/* The background work that is under way, for listing and cancelling. For the application thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "spdk/queue.h"

/* Whoever does the work owns this, keeps the progress up to date, and stops if it is cancelled. */
struct job {
	const char *kind, *pool;
	uint64_t done_bytes, total_bytes; /* the total is 0 if it is not known */
	uint64_t id;
	bool is_cancelled;
	TAILQ_ENTRY(job) link;
};

void job_begin(struct job *job, const char *kind, const char *pool);
void job_end(struct job *job);

/* NULL gives the first. */
struct job *job_next(const struct job *previous);

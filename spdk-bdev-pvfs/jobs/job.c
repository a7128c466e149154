/* SPDX-License-Identifier: BSD-3-Clause */
#include "job.h"

#include <assert.h>
#include <stddef.h>

static TAILQ_HEAD(, job) jobs = TAILQ_HEAD_INITIALIZER(jobs);

void job_begin(struct job *job, const char *kind, const char *pool)
{
	static uint64_t last_id;

	*job = (struct job){ .kind = kind, .pool = pool, .id = ++last_id };
	TAILQ_INSERT_TAIL(&jobs, job, link);
}

void job_end(struct job *job)
{
	TAILQ_REMOVE(&jobs, job, link);
}

struct job *job_next(const struct job *previous)
{
	return previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&jobs);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "trim.h"

#include "capacity.h"
#include "io/awaited.h"
#include "jobs/job.h"

/* The places are held meanwhile, so that nothing is written to them. */
static void trim_zone(struct pool *pool, struct job *job)
{
	struct place_run runs[ZONE_PLACES / 2];
	unsigned int count = space_take_untrimmed(space_of(pool), runs);

	for (unsigned int i = 0; i < count; i++)
		pool->trimming += runs[i].count;
	for (unsigned int i = 0; i < count; i++) {
		if (!job->is_cancelled && !pool->is_closing)
			io_do(pool->job_channel, PVFS_OP_DISCARD, runs[i].first * CLUSTER_BYTES,
			      runs[i].count * CLUSTER_BYTES, NULL);
		job->done_bytes += runs[i].count * CLUSTER_BYTES;
		pool->trimming -= runs[i].count;
		space_give_back(space_of(pool), runs[i]);
	}
}

void trim_work(void *context)
{
	struct pool *pool = context;
	struct job job;

	job_begin(&job, "trim", pool->name, "");
	/* In a pool that is nearly full, guests might have to wait for the places that we hold. */
	while (space_of(pool)->has_untrimmed && !pool->is_closing &&
	       capacity_ready(pool) >= (int64_t)2 * ZONE_PLACES) {
		trim_zone(pool, &job);
		fiber_pace();
	}
	job_end(&job, NULL);
}

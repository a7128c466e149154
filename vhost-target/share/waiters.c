/* SPDX-License-Identifier: BSD-3-Clause */
#include "waiters.h"

#include <sys/param.h>

#include "clock.h"
#include "statistics.h"

#define SHARE_MAX_WAITERS 1024
#define FIRST_RETRY_NS 500000
#define LAST_RETRY_NS 20000000

static struct jobs waiters = TAILQ_HEAD_INITIALIZER(waiters);
static unsigned int all_waiters; /* but for those that are held back */

static void count_waiter(const struct job *job, int change)
{
	if (job->result == MUST_HOLD_BACK) {
		job->queue->held_back += change;
	} else {
		job->queue->waiters += change;
		all_waiters += change;
	}
	count(&record->waiting_locks, (uint64_t)change);
}

/*
 * Half of a ring stays free for the requests that will release a lock. One that is held back needs
 * none of those, and only a driver that offers a head twice can have more than its ring holds.
 */
bool waiters_have_room(const struct job *job)
{
	const struct queue *queue = job->queue;

	if (job->result == MUST_HOLD_BACK)
		return queue->held_back <= queue->vhost->ring.mask;
	return queue->waiters <= queue->vhost->ring.mask / 2U && all_waiters < SHARE_MAX_WAITERS;
}

void waiters_add(struct job *job)
{
	uint64_t now = clock_ns();
	struct job *earlier;

	job->retry_ns = now + MIN(MAX((now - job->started_ns) / 4, FIRST_RETRY_NS), LAST_RETRY_NS);
	TAILQ_FOREACH_REVERSE(earlier, &waiters, jobs, link)
	{
		if (earlier->retry_ns <= job->retry_ns)
			break;
	}
	if (earlier)
		TAILQ_INSERT_AFTER(&waiters, earlier, job, link);
	else
		TAILQ_INSERT_HEAD(&waiters, job, link);
	count_waiter(job, 1);
}

void waiters_remove(struct job *job)
{
	TAILQ_REMOVE(&waiters, job, link);
	count_waiter(job, -1);
}

struct job *waiters_first(void)
{
	return TAILQ_FIRST(&waiters);
}

struct job *waiters_next_to_try(void)
{
	struct job *waiter = waiters_first();

	while (waiter && (!waiter->queue->vhost || waiter->queue->stopping))
		waiter = TAILQ_NEXT(waiter, link);
	return waiter;
}

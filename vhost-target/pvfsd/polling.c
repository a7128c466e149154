/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A reactor's round. Each ring's index is on a page of its own, so looking at hundreds in every
 * round would slow the busy ones. A ring that has been quiet *rests* instead, as 24 bytes of one
 * array, and each round looks at a few of those.
 */
#include <sched.h>

#include "pvfs/thread.h"
#include "reactor.h"
#include "reactor_time.h"
#include "spdk/env.h"
#include "spdk/likely.h"

/* Then the bases have their turn, and the memory of what ends is used again while it is cached. */
#define ROUND_REQUESTS 64

#define REST_AFTER_US 1000
#define BOOK_TIME_EVERY_US 50000

/* While others are served, one resting ring is looked at for each so much time. */
#define LOOK_EVERY_NS 128
#define LOOKS_WHEN_IDLE 32

static void rest(struct reactor *reactor, struct reactor_task *task)
{
	TAILQ_REMOVE(&reactor->tasks, task, link);
	task->resting = true;
	task->slot = reactor->resting_count++;
	reactor->resting[task->slot] = (struct resting_ring){ ring_watch(task->ring), task };
}

static void end_rest(struct reactor *reactor, struct reactor_task *task)
{
	struct resting_ring *slot = &reactor->resting[task->slot];

	*slot = reactor->resting[--reactor->resting_count];
	slot->task->slot = task->slot;
	task->resting = false;
	sleep_end_rest(&reactor->sleep, task);
	reactor->turns++;
	task->active_tick = spdk_thread_get_last_tsc(reactor->thread);
	TAILQ_INSERT_HEAD(&reactor->tasks, task, link);
}

void reactor_look(struct reactor *reactor, uint64_t count)
{
	unsigned int at = reactor->next_look;

	/* Downwards, so that the ring which fills a gap has been looked at. */
	for (count = spdk_min(count, reactor->resting_count); count; count--) {
		at = at && at <= reactor->resting_count ? at - 1 : reactor->resting_count - 1;
		if (spdk_unlikely(ring_watch_fired(&reactor->resting[at].watch)))
			end_rest(reactor, reactor->resting[at].task);
	}
	reactor->next_look = at;
	if (at)
		__builtin_prefetch(reactor->resting[at - 1].watch.index);
}

static inline void look_at_some(struct reactor *reactor, uint64_t now)
{
	uint64_t due = (now - reactor->look_tick) >> reactor->look_shift;

	if (TAILQ_EMPTY(&reactor->tasks))
		due = LOOKS_WHEN_IDLE;
	if (due) {
		reactor->look_tick = now;
		reactor_look(reactor, due);
	}
}

static void begin_next_round_at(struct reactor *reactor, const struct reactor_task *first)
{
	for (struct reactor_task *task; (task = TAILQ_FIRST(&reactor->tasks)) != first;) {
		TAILQ_REMOVE(&reactor->tasks, task, link);
		TAILQ_INSERT_TAIL(&reactor->tasks, task, link);
	}
}

static int run_round(void *argument)
{
	struct reactor *reactor = argument;
	uint64_t now = spdk_thread_get_last_tsc(reactor->thread);
	struct reactor_task *task, *next;
	int room = reactor->room, rings = 0;
	bool busy = false, waits = false;

	if (reactor->resting_count)
		look_at_some(reactor, now);

	TAILQ_FOREACH_SAFE(task, &reactor->tasks, link, next) {
		if (next) {
			__builtin_prefetch(next->ring->avail);
			__builtin_prefetch(TAILQ_NEXT(next, link));
		}

		enum task_state state = task->poll(task);

		busy |= state == TASK_WORKED;
		waits |= state == TASK_WAITS;
		if (state == TASK_WORKED || state == TASK_WAITS) {
			task->active_tick = now;
		} else if (state == TASK_IDLE &&
			   spdk_unlikely(now - task->active_tick > reactor->rest_ticks) &&
			   sleep_lets_rest(&reactor->sleep, task)) {
			rest(reactor, task);
		}
		rings++;
		if (spdk_unlikely(room - reactor->room >= ROUND_REQUESTS || rings == ROUND_RINGS) &&
		    next) {
			begin_next_round_at(reactor, next);
			break;
		}
	}
	if (spdk_unlikely(atomic_load_explicit(&pvfs_short_calls, memory_order_relaxed)))
		sched_yield();
	reactor->turns += busy;
	reactor->has_waiting_task = waits;
	return busy ? SPDK_POLLER_BUSY : SPDK_POLLER_IDLE;
}

/*
 * SPDK runs the newest poller first. Ours is made anew, to come before any that a task's base has
 * just registered: then a request reaches its base in the round in which it was found.
 */
static bool renew_poller(struct reactor *reactor)
{
	struct spdk_poller *newer =
		spdk_poller_register_named(run_round, reactor, 0, "pvfs_queues");

	if (!newer)
		return false;
	spdk_poller_unregister(&reactor->poller);
	reactor->poller = newer;
	return true;
}

static int book_time(void *unused)
{
	reactor_time_book(false);
	return SPDK_POLLER_IDLE;
}

void reactor_start_polling(void *argument)
{
	struct reactor *reactor = argument;
	uint64_t ticks_per_us = spdk_get_ticks_hz() / SPDK_SEC_TO_USEC;

	reactor->rest_ticks = REST_AFTER_US * ticks_per_us;
	reactor->look_shift = spdk_u64log2(LOOK_EVERY_NS * ticks_per_us / 1000 + 1);
	reactor->timer = SPDK_POLLER_REGISTER(book_time, NULL, BOOK_TIME_EVERY_US);
	sleep_start(reactor);
	renew_poller(reactor);
}

bool reactor_add(struct reactor *reactor, struct reactor_task *task)
{
	struct resting_ring *larger =
		reallocarray(reactor->resting, reactor->task_count + 1, sizeof(*larger));

	if (larger)
		reactor->resting = larger;
	if (!larger || !renew_poller(reactor))
		return false;
	sleep_add(reactor, task);
	reactor->task_count++;
	task->active_tick = spdk_thread_get_last_tsc(reactor->thread);
	TAILQ_INSERT_TAIL(&reactor->tasks, task, link);
	return true;
}

void reactor_rouse(struct reactor *reactor, struct reactor_task *task)
{
	if (task->resting)
		end_rest(reactor, task);
}

void reactor_remove(struct reactor *reactor, struct reactor_task *task)
{
	sleep_remove(reactor, task);
	reactor->task_count--;
	TAILQ_REMOVE(&reactor->tasks, task, link);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "sleep.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "pvfs/volume.h"
#include "reactor.h"
#include "reactor_time.h"
#include "spdk/env.h"

#define NAP_MS 10

/* A change to a pool is a long series of messages, each of which would wait for a nap to end. */
#define MANAGEMENT_MS 20

static uint64_t ticks(unsigned int milliseconds)
{
	return spdk_get_ticks_hz() / 1000 * milliseconds;
}

/*
 * The port's thread reads kicks, to count them, and epoll drops an event whose descriptor is no
 * longer ready. An eventfd stays writable, so asking for that too keeps every edge.
 */
static int listen_to(const struct sleep *sleep, int fd)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLOUT | EPOLLET };

	return epoll_ctl(sleep->epoll_fd, EPOLL_CTL_ADD, fd, &event);
}

int sleep_init(struct sleep *sleep, unsigned int after_ms)
{
	if (after_ms == 0)
		return 0;
	sleep->after_ticks = ticks(after_ms);
	sleep->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	sleep->nudge_fd = eventfd(0, EFD_CLOEXEC);
	return sleep->epoll_fd < 0 || sleep->nudge_fd < 0 || listen_to(sleep, sleep->nudge_fd) ?
		       -errno :
		       0;
}

void sleep_destroy(struct sleep *sleep)
{
	if (sleep->after_ticks) {
		close(sleep->epoll_fd);
		close(sleep->nudge_fd);
	}
}

void sleep_nudge(const struct sleep *sleep)
{
	if (sleep->after_ticks)
		eventfd_write(sleep->nudge_fd, 1);
}

void sleep_add(struct reactor *reactor, struct reactor_task *task)
{
	sleep_end(reactor);
	task->heard = reactor->sleep.after_ticks && listen_to(&reactor->sleep, task->kick_fd) == 0;
	reactor->sleep.unheard += !task->heard;
}

void sleep_remove(struct reactor *reactor, const struct reactor_task *task)
{
	if (task->heard)
		epoll_ctl(reactor->sleep.epoll_fd, EPOLL_CTL_DEL, task->kick_fd, NULL);
	reactor->sleep.unheard -= !task->heard;
	reactor->sleep.quiet_tick = spdk_get_ticks();
}

static void want_kicks(struct reactor *reactor, bool wanted)
{
	for (unsigned int i = 0; i < reactor->resting_count; i++)
		ring_want_kicks(reactor->resting[i].task->ring, wanted);
	reactor_time_book(reactor->sleep.asleep);
	reactor->sleep.asleep = wanted;
}

void sleep_end(struct reactor *reactor)
{
	const struct reactor_task *task;

	if (!reactor->sleep.asleep)
		return;
	TAILQ_FOREACH(task, &reactor->tasks, link)
		ring_want_kicks(task->ring, false);
	want_kicks(reactor, false);
}

static void look_at_all(struct reactor *reactor)
{
	reactor->next_look = 0;
	reactor_look(reactor, reactor->resting_count);
}

static void nap(struct reactor *reactor, uint64_t now)
{
	struct sleep *sleep = &reactor->sleep;
	unsigned int management = pvfs_management_steps();
	struct epoll_event events[64];

	if (management != sleep->management)
		sleep->management_tick = now;
	sleep->management = management;

	int timeout_ms = now - sleep->management_tick < ticks(MANAGEMENT_MS) ? 0 : NAP_MS;

	if (epoll_wait(sleep->epoll_fd, events, SPDK_COUNTOF(events), timeout_ms) > 0)
		look_at_all(reactor);
}

bool sleep_if_quiet(struct reactor *reactor, uint64_t now)
{
	struct sleep *sleep = &reactor->sleep;

	/* A round's clock is from before its nap, so what woke us is served in the next. */
	if (!TAILQ_EMPTY(&reactor->tasks)) {
		sleep_end(reactor);
		return false;
	}
	if (sleep->asleep) {
		nap(reactor, now);
		return true;
	}
	if (sleep->unheard || now < sleep->quiet_tick + sleep->after_ticks)
		return false;

	want_kicks(reactor, true);
	/*
	 * The guest writes its index and then reads our flag; we write the flag and then read the
	 * index. With a full barrier on both sides, it kicks or we see the request.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	look_at_all(reactor);
	return true;
}

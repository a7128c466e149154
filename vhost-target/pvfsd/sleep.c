/* SPDX-License-Identifier: BSD-3-Clause */
#include "sleep.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "flags.h"
#include "patience.h"
#include "pvfs/volume.h"
#include "pvfs/waits.h"
#include "reactor.h"
#include "reactor_time.h"
#include "spdk/env.h"

#define MS UINT64_C(1000000)

#define NAP_NS (10 * MS)
/* While anything is under way: SPDK's own messages bring no nudge. */
#define SHORT_NAP_NS MS
/* Management counts as under way for so long after its last step. */
#define MANAGEMENT_NS (20 * MS)

/* Then one whole round has found nothing, although it began after all were asked to wake us. */
#define CALM_ROUNDS 2

enum source { FROM_GUEST, FROM_HOST };

static uint64_t nanoseconds(uint64_t ticks)
{
	static _Thread_local uint64_t scale;

	if (!scale)
		scale = (SPDK_SEC_TO_NSEC << 32) / spdk_get_ticks_hz();
	return (uint64_t)((unsigned __int128)ticks * scale >> 32);
}

static int listen_to(const struct sleep *sleep, int fd, uint32_t events, enum source source)
{
	return epoll_ctl(sleep->epoll_fd, EPOLL_CTL_ADD, fd,
			 &(struct epoll_event){ events, { .u32 = source } });
}

int sleep_init(struct sleep *sleep, unsigned int after_ms)
{
	if (after_ms == 0)
		return 0;
	sleep->is_allowed = true;
	sleep->adapts = after_ms == IDLE_SLEEP_AUTO;
	for (int kind = 0; kind < AWAITED_KINDS; kind++)
		sleep->patience_ns[kind] = sleep->adapts ? PATIENCE_MOST_NS : after_ms * MS;
	sleep->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	sleep->nudge_fd = eventfd(0, EFD_CLOEXEC);
	if (sleep->epoll_fd < 0 || sleep->nudge_fd < 0 ||
	    listen_to(sleep, sleep->nudge_fd, EPOLLIN | EPOLLET, FROM_HOST))
		return -errno;
	return 0;
}

void sleep_nudge(struct reactor *reactor)
{
	struct sleep *sleep = &reactor->sleep;

	/* As with kicks: the message is seen, or else the flag is. */
	atomic_thread_fence(memory_order_seq_cst);
	if (sleep->listens && atomic_exchange(&sleep->listens, false) &&
	    spdk_get_thread() != reactor->thread)
		eventfd_write(sleep->nudge_fd, 1);
}

void sleep_watch(struct sleep *sleep, int fd)
{
	if (sleep->is_allowed && listen_to(sleep, fd, EPOLLIN, FROM_HOST))
		sleep->unheard++;
}

void sleep_add(struct reactor *reactor, struct reactor_task *task)
{
	struct sleep *sleep = &reactor->sleep;

	/*
	 * The port's thread reads kicks, to count them, and epoll drops an event whose descriptor
	 * is no longer ready. An eventfd stays writable, so asking for that too keeps every edge.
	 */
	task->heard = sleep->is_allowed && listen_to(sleep, task->kick_fd,
						     EPOLLIN | EPOLLOUT | EPOLLET, FROM_GUEST) == 0;
	sleep->unheard += !task->heard;
	reactor->turns++;
}

void sleep_remove(struct reactor *reactor, const struct reactor_task *task)
{
	if (task->heard)
		epoll_ctl(reactor->sleep.epoll_fd, EPOLL_CTL_DEL, task->kick_fd, NULL);
	reactor->sleep.unheard -= !task->heard;
	reactor->turns++;
}

/*
 * The guest writes its index and then reads our flag; we write the flag and then read the index.
 * With a full barrier on both sides, it kicks or we see the request.
 */
bool sleep_lets_rest(const struct sleep *sleep, const struct reactor_task *task)
{
	struct ring_watch watch = ring_watch(task->ring);

	if (!sleep->resting_kick)
		return true;
	ring_want_kicks(task->ring, true);
	atomic_thread_fence(memory_order_seq_cst);
	if (!ring_watch_fired(&watch))
		return true;
	sleep_end_rest(sleep, task);
	return false;
}

void sleep_end_rest(const struct sleep *sleep, const struct reactor_task *task)
{
	if (sleep->resting_kick && !sleep->active_kick)
		ring_want_kicks(task->ring, false);
}

static void ask_active(struct reactor *reactor, bool to_kick)
{
	const struct reactor_task *task;

	TAILQ_FOREACH(task, &reactor->tasks, link)
		ring_want_kicks(task->ring, to_kick);
	reactor->sleep.active_kick = to_kick;
}

/* There may be thousands, so they are not told of each short sleep. */
static void ask_resting(struct reactor *reactor, bool to_kick)
{
	for (unsigned int i = 0; i < reactor->resting_count; i++)
		ring_want_kicks(reactor->resting[i].task->ring, to_kick);
	reactor->sleep.resting_kick = to_kick;
}

static void look_at_resting(struct reactor *reactor)
{
	reactor->next_look = 0;
	reactor_look(reactor, reactor->resting_count);
}

static void ask_all_to_kick(struct reactor *reactor)
{
	bool asks_resting = !reactor->sleep.resting_kick;

	if (asks_resting)
		ask_resting(reactor, true);
	ask_active(reactor, true);
	atomic_thread_fence(memory_order_seq_cst);
	if (asks_resting)
		look_at_resting(reactor);
}

static void note_work(struct reactor *reactor, uint64_t now_ns)
{
	struct sleep *sleep = &reactor->sleep;

	if (sleep->active_kick) {
		ask_active(reactor, false);
		sleep->listens = false;
	}
	if (sleep->adapts)
		patience_learn(&sleep->patience_ns[sleep->awaited], sleep->has_slept,
			       now_ns - sleep->worked_ns, now_ns - sleep->woke_ns);
	if (sleep->has_slept)
		sleep->woke_ns = now_ns;
	else if (sleep->resting_kick && now_ns - sleep->woke_ns > PATIENCE_LOADED_NS)
		ask_resting(reactor, false);
	sleep->has_slept = false;
	sleep->worked_ns = now_ns;
	sleep->calm_rounds = 0;
	sleep->awaited = pvfs_waits.on_threads ? AWAITS_THREAD :
			 pvfs_waits.in_uring   ? AWAITS_DRIVE :
						 AWAITS_GUEST;
}

static uint64_t longest_nap_ns(struct reactor *reactor, uint64_t now_ns)
{
	struct sleep *sleep = &reactor->sleep;
	unsigned int management = pvfs_management_steps();

	if (management != sleep->management)
		sleep->management_ns = now_ns;
	sleep->management = management;
	if (!reactor->has_waiting_task && now_ns - sleep->management_ns > MANAGEMENT_NS)
		return NAP_NS;

	uint64_t timer_ns = nanoseconds(spdk_thread_next_poller_expiration(reactor->thread));

	return timer_ns > now_ns ? spdk_min(timer_ns - now_ns, SHORT_NAP_NS) : 0;
}

static void nap(struct reactor *reactor, uint64_t now_ns)
{
	struct sleep *sleep = &reactor->sleep;
	struct timespec longest = { .tv_nsec = (long)longest_nap_ns(reactor, now_ns) };
	struct epoll_event events[64];
	bool was_kicked = false;

	reactor_time_book(false);
	sleep->has_slept = sleep->has_napped = true;
	sleep->calm_rounds = 0;
	for (int count =
		     epoll_pwait2(sleep->epoll_fd, events, SPDK_COUNTOF(events), &longest, NULL);
	     count-- > 0;)
		was_kicked |= events[count].data.u32 == FROM_GUEST;
	if (was_kicked)
		look_at_resting(reactor);
}

static bool is_calm(struct sleep *sleep)
{
	struct spdk_thread_stats earlier_rounds;

	spdk_thread_get_stats(&earlier_rounds);
	if (atomic_exchange(&sleep->listens, true) && earlier_rounds.busy_tsc == sleep->busy_ticks)
		sleep->calm_rounds++;
	else
		sleep->calm_rounds = 0;
	sleep->busy_ticks = earlier_rounds.busy_tsc;
	return sleep->calm_rounds >= CALM_ROUNDS;
}

static bool must_poll(const struct reactor *reactor)
{
	return pvfs_waits.polled || pvfs_held_requests() || reactor->sleep.unheard ||
	       reactor->task_count - reactor->resting_count > ROUND_RINGS;
}

/* A round's clock is read as it begins, so a nap must be its end. */
static int end_round(void *argument)
{
	struct reactor *reactor = argument;
	struct sleep *sleep = &reactor->sleep;
	uint64_t now_ns = nanoseconds(spdk_thread_get_last_tsc(reactor->thread));
	unsigned int steps = reactor->turns + pvfs_waits.steps;

	if (sleep->has_napped)
		reactor_time_book(true);
	sleep->has_napped = false;

	if (steps != sleep->steps) {
		sleep->steps = steps;
		note_work(reactor, now_ns);
	} else if (now_ns - sleep->worked_ns >= sleep->patience_ns[sleep->awaited] &&
		   !must_poll(reactor)) {
		if (!sleep->active_kick)
			ask_all_to_kick(reactor);
		else if (is_calm(sleep))
			nap(reactor, now_ns);
	}
	return SPDK_POLLER_IDLE;
}

void sleep_start(struct reactor *reactor)
{
	if (reactor->sleep.is_allowed)
		reactor->sleep.poller = SPDK_POLLER_REGISTER(end_round, reactor, 0);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "poller.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "crew.h"
#include "dax.h"
#include "event.h"
#include "flags.h"
#include "lifetimes.h"
#include "options.h"
#include "patience.h"
#include "pending_watches.h"
#include "queue.h"
#include "statistics.h"

/* Others may want this core: our own helpers, or the very vCPU that we wait for. */
#define YIELD_EVERY_NS 20000
#define PAUSES_BETWEEN_LOOKS 8
/* For a ring that has no way to kick. */
#define NAP_NS 1000000
/* Long enough for each of a guest's busy tasks to come to its next request. */
#define HOLD_MS 250
/* For FORGET and INTERRUPT. */
#define HIGH_PRIORITY_QUEUE 0

/* The leader's. */
static struct queue queues[VHOST_MAX_QUEUES];
static struct queue *running[VHOST_MAX_QUEUES];
static unsigned int running_count, next_turn;
static bool is_abandoning;
static int wake_fd;

/* One order at a time. */
static pthread_mutex_t ordering = PTHREAD_MUTEX_INITIALIZER, lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t obeyed = PTHREAD_COND_INITIALIZER;
static _Atomic enum order { NO_ORDER, ADD, REMOVE, HOLD, ABANDON_FORGETS, ABANDON } order;
static struct vhost_queue *ordered_queue;

static void give_order(enum order wanted, struct vhost_queue *queue)
{
	pthread_mutex_lock(&ordering);
	pthread_mutex_lock(&lock);
	ordered_queue = queue;
	order = wanted;
	eventfd_write(wake_fd, 1);
	while (order)
		pthread_cond_wait(&obeyed, &lock);
	pthread_mutex_unlock(&lock);
	pthread_mutex_unlock(&ordering);
}

void poller_add(struct vhost_queue *queue)
{
	/* Stopped rings whose reset has been seen to. A guest resets them all at once. */
	static bool is_known[VHOST_MAX_QUEUES];

	/* A guest that has rebooted may never mount the share again, and its locks would stay. */
	if (!is_known[queue->index] && queue_was_reset(&queues[queue->index], queue)) {
		dax_note_device_reset();
		dispatch_reset();
		memset(is_known, true, sizeof(is_known));
	}
	is_known[queue->index] = false;
	guest_cache_note_resume();
	give_order(ADD, queue);
}

void poller_remove(struct vhost_queue *queue)
{
	give_order(REMOVE, queue);
}

/*
 * A request that is made after our last look, and before the guest has seen its rings broken, is
 * never answered. A task that already waits for us makes none. Once it has its error it may forget
 * a file, so by then the guest must have seen that the ring for those is broken.
 */
void poller_abandon(void)
{
	give_order(HOLD, NULL);
	poll(NULL, 0, HOLD_MS);
	give_order(ABANDON_FORGETS, NULL);
	poll(NULL, 0, HOLD_MS);
	give_order(ABANDON, NULL);
}

static void count_kicks(const struct queue *queue)
{
	if (queue->vhost->kick_fd >= 0)
		record->kicks += vhost_event_drain(queue->vhost->kick_fd);
}

static bool remove_queue(struct queue *queue)
{
	unsigned int place = 0;

	queue->stopping = true;
	if (queue->in_flight)
		return false;
	while (running[place] != queue)
		place++;
	running[place] = running[--running_count];
	queue_stop(queue);
	return true;
}

/* Returns true once nothing is under way. */
static bool hold(void)
{
	unsigned int in_flight = 0;

	is_abandoning = true;
	for (unsigned int i = 0; i < running_count; i++) {
		running[i]->stopping = true;
		in_flight += running[i]->in_flight;
	}
	return !in_flight;
}

static void obey(struct workbench *bench)
{
	struct queue *queue = ordered_queue ? &queues[ordered_queue->index] : NULL;

	if (!queue ? !hold() : order == REMOVE && !remove_queue(queue))
		return;
	for (unsigned int i = 0; !queue && i < running_count; i++) {
		if (order == (running[i] == &queues[0] ? ABANDON_FORGETS : ABANDON))
			queue_abandon(running[i], bench);
	}
	if (queue && order == ADD) {
		queue_start(queue, ordered_queue);
		queue->stopping = is_abandoning;
		running[running_count++] = queue;
	}
	pthread_mutex_lock(&lock);
	order = NO_ORDER;
	pthread_mutex_unlock(&lock);
	pthread_cond_signal(&obeyed);
}

static bool may_serve(const struct queue *queue)
{
	return !queue->stopping &&
	       (queue->vhost->index == HIGH_PRIORITY_QUEUE || !queues_are_saturated());
}

/* Returns true if a request is waiting. */
static bool want_kicks(bool wanted)
{
	bool found = false;

	for (unsigned int i = 0; i < running_count; i++)
		ring_want_kicks(&running[i]->vhost->ring, wanted);
	/* The guest writes the index and then reads our flag. We do the reverse. */
	atomic_thread_fence(memory_order_seq_cst);
	for (unsigned int i = 0; i < running_count; i++) {
		const struct ring *ring = &running[i]->vhost->ring;
		struct ring_watch watch = ring_watch(ring);

		found |= may_serve(running[i]) && running[i]->in_flight <= ring->mask &&
			 ring_watch_fired(&watch);
	}
	return found;
}

static void sleep_until_needed(uint64_t now_ns)
{
	struct pollfd fds[VHOST_MAX_QUEUES + 2] = { { wake_fd, POLLIN, 0 },
						    { uring_fd(), POLLIN, 0 } };
	uint64_t until_ns = queues_next_retry_ns();

	for (unsigned int i = 0; i < running_count; i++) {
		queue_publish_due(running[i], UINT64_MAX);
		fds[i + 2] = (struct pollfd){ running[i]->vhost->kick_fd, POLLIN, 0 };
		if (fds[i + 2].fd < 0)
			until_ns = MIN(until_ns, now_ns + NAP_NS);
	}

	uint64_t ns = until_ns - MIN(until_ns, now_ns);
	const struct timespec timeout = { (time_t)(ns / 1000000000), (long)(ns % 1000000000) };

	if (!want_kicks(true))
		ppoll(fds, running_count + 2, until_ns == UINT64_MAX ? NULL : &timeout, NULL);
	want_kicks(false);
	if (fds[0].revents)
		vhost_event_drain(wake_fd);
	for (unsigned int i = 0; i < running_count; i++) {
		if (fds[i + 2].revents)
			count_kicks(running[i]);
	}
}

/* One request from each, starting where the last leader was held up. */
static enum progress serve_all(struct workbench *bench, uint64_t now_ns)
{
	enum progress all = NOTHING;

	for (unsigned int left = running_count; left; left--) {
		next_turn = next_turn + 1 < running_count ? next_turn + 1 : 0;

		struct queue *queue = running[next_turn];
		enum progress one = may_serve(queue) ? queue_serve(queue, bench) : NOTHING;

		if (one == LEAD_LOST)
			return one;
		if (one == NOTHING)
			queue_publish_due(queue, now_ns);
		all |= one;
	}
	return all;
}

/* The guest's requests come first, for as long as the watches can wait. */
static enum progress add_watches(enum progress served, uint64_t now_ns)
{
	uint64_t due_ns = pending_watches_due_ns();

	if (due_ns == UINT64_MAX || (served && due_ns > now_ns))
		return served;
	if (queues_are_saturated()) {
		pending_watches_revoke();
		return served;
	}
	return queues_do_other_work(lifetimes_add_pending_watches);
}

/* The vCPU that we wait for may be this core's other hyperthread. */
static void relax(void)
{
	for (int i = 0; i < PAUSES_BETWEEN_LOOKS; i++)
		__builtin_ia32_pause();
}

/* For the guest's next request, and for the end of one that is under way. */
static uint64_t *patience_now(void)
{
	static uint64_t patiences_ns[2];
	bool any_in_flight = false;

	for (unsigned int i = 0; i < running_count; i++)
		any_in_flight |= running[i]->in_flight;
	return &patiences_ns[any_in_flight];
}

static void lead(void *bench)
{
	unsigned int sleep_ms = options.idle_sleep_ms;

	if (!options.has_idle_sleep)
		sleep_ms = CPU_COUNT(&options.cores) ? 0 : IDLE_SLEEP_AUTO;

	uint64_t fixed_ns = sleep_ms ? sleep_ms * UINT64_C(1000000) : UINT64_MAX;
	uint64_t now_ns = clock_ns(), worked_ns = now_ns, yielded_ns = now_ns, woke_ns = now_ns;
	uint64_t *patience_ns = sleep_ms == IDLE_SLEEP_AUTO ? patience_now() : &fixed_ns;
	bool has_slept = false;

	queues_note_new_leader();
	for (;;) {
		enum progress collected = queues_collect(bench, now_ns);

		if (collected == LEAD_LOST)
			return;
		if (order)
			obey(bench);

		enum progress served = serve_all(bench, now_ns);

		if (served != LEAD_LOST)
			served = add_watches(served, now_ns);
		if (served == LEAD_LOST)
			return;
		if (served || collected) {
			if (sleep_ms == IDLE_SLEEP_AUTO) {
				patience_learn(patience_ns, has_slept, now_ns - worked_ns,
					       now_ns - woke_ns);
				patience_ns = patience_now();
			}
			woke_ns = has_slept ? now_ns : woke_ns;
			has_slept = false;
			/* The request's own time is no part of the wait for the next. */
			worked_ns = yielded_ns = now_ns = clock_ns();
			continue;
		}
		if (!running_count || now_ns - worked_ns >= *patience_ns) {
			has_slept = true;
			sleep_until_needed(now_ns);
		} else if (now_ns - yielded_ns >= YIELD_EVERY_NS) {
			sched_yield();
			yielded_ns = now_ns;
		} else {
			relax();
		}
		now_ns = clock_ns();
	}
}

int poller_init(void)
{
	wake_fd = eventfd(0, EFD_CLOEXEC);
	return wake_fd < 0 ? -errno : queues_init(wake_fd);
}

int poller_start(void)
{
	/* One more than may be in slow requests: see queues_are_saturated(). */
	return crew_start(lead, sizeof(struct workbench), options.threads + 1);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "pace.h"

#include "reactor_time.h"
#include "spdk/env.h"

#define NAP_US 1000
#define BOOK_TIME_EVERY_US 50000

static int nap_if_quiet(void *argument)
{
	struct pace *pace = argument;
	uint64_t now = spdk_get_ticks();
	struct spdk_thread_stats stats;

	spdk_thread_get_stats(&stats);
	if (stats.busy_tsc != pace->busy_ticks)
		pace->worked_tick = now;
	pace->busy_ticks = stats.busy_tsc;

	bool quiet = now - pace->worked_tick > pace->after_ticks;

	if (quiet != pace->asleep)
		reactor_time_book(pace->asleep);
	pace->asleep = quiet;
	if (quiet)
		usleep(NAP_US);
	return SPDK_POLLER_IDLE;
}

static int book_time(void *pace)
{
	reactor_time_book(((struct pace *)pace)->asleep);
	return SPDK_POLLER_IDLE;
}

void pace_start(struct pace *pace, unsigned int sleep_after_ms)
{
	*pace = (struct pace){ .after_ticks = spdk_get_ticks_hz() / 1000 * sleep_after_ms };
	pace->timer = SPDK_POLLER_REGISTER(book_time, pace, BOOK_TIME_EVERY_US);
	if (sleep_after_ms)
		pace->napper = SPDK_POLLER_REGISTER(nap_if_quiet, pace, 0);
}

void pace_stop(struct pace *pace)
{
	spdk_poller_unregister(&pace->napper);
	spdk_poller_unregister(&pace->timer);
}

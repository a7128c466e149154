/* SPDX-License-Identifier: BSD-3-Clause */
#include "pace.h"

#include "reactor_time.h"
#include "spdk/env.h"
#include "spdk/util.h"

#define NAP_US 1000
/* SPDK's poller for RPCs says that it was busy each time, every 4 ms. Real work comes in runs. */
#define RUN_GAP_US 2500
#define BOOK_TIME_EVERY_US 50000

static int nap_if_quiet(void *argument)
{
	struct pace *pace = argument;
	uint64_t now = spdk_get_ticks();
	struct spdk_thread_stats stats;

	spdk_thread_get_stats(&stats);
	if (stats.busy_tsc != pace->busy_ticks) {
		if (now - pace->busy_at < spdk_get_ticks_hz() / SPDK_SEC_TO_USEC * RUN_GAP_US)
			pace->worked_tick = now;
		pace->busy_at = now;
	}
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

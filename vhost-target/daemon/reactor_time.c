/* SPDX-License-Identifier: BSD-3-Clause */
#include "reactor_time.h"

#include "pvfs/counters.h"
#include "spdk/config.h"
#include "spdk/env.h"
#include "spdk/thread.h"

/* Not in the reactors, which a scrape may outlive. */
static struct core_time {
	_Atomic uint64_t ticks[REACTOR_MODES], ticks_per_second;
	struct spdk_thread_stats booked;
} cores[SPDK_CONFIG_MAX_LCORES];

void reactor_time_book(bool asleep)
{
	struct core_time *core = &cores[spdk_env_get_current_core()];
	struct spdk_thread_stats now;

	spdk_thread_get_stats(&now);
	/* What came before the first call is SPDK's start. */
	if (core->ticks_per_second) {
		pvfs_count(&core->ticks[asleep ? REACTOR_ASLEEP : REACTOR_BUSY],
			   now.busy_tsc - core->booked.busy_tsc);
		pvfs_count(&core->ticks[asleep ? REACTOR_ASLEEP : REACTOR_IDLE],
			   now.idle_tsc - core->booked.idle_tsc);
	}
	core->booked = now;
	core->ticks_per_second = spdk_get_ticks_hz();
}

bool reactor_time_read(unsigned int core, double seconds[REACTOR_MODES])
{
	if (core >= SPDK_CONFIG_MAX_LCORES || !cores[core].ticks_per_second)
		return false;
	for (int mode = 0; mode < REACTOR_MODES; mode++)
		seconds[mode] =
			(double)cores[core].ticks[mode] / (double)cores[core].ticks_per_second;
	return true;
}

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A core's idle sleep, and the booking of its time. SPDK's target cannot be woken by its sockets
 * while it polls, so a core that has had no work for a while naps between rounds.
 */
#pragma once

#include "spdk/thread.h"

/* All is for that core's thread. */
struct pace {
	struct spdk_poller *napper, *timer;
	uint64_t after_ticks, busy_ticks, busy_at, worked_tick;
	bool asleep;
};

/* With 0 for the time, it never sleeps. */
void pace_start(struct pace *pace, unsigned int sleep_after_ms);
void pace_stop(struct pace *pace);

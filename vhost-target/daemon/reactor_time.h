/* SPDX-License-Identifier: BSD-3-Clause */
/* Where each core's time has gone, from SPDK's count of busy and idle rounds. */
#pragma once

#include <stdbool.h>

enum reactor_mode { REACTOR_BUSY, REACTOR_IDLE, REACTOR_ASLEEP, REACTOR_MODES };

/* On a reactor: books the time since the last call. SPDK would take some naps for busy rounds. */
void reactor_time_book(bool asleep);

/* For any thread. False unless the core has a reactor. */
bool reactor_time_read(unsigned int core, double seconds[REACTOR_MODES]);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How long a poller looks for work before it sleeps. Polling pays only if the work comes about as
 * soon as a sleep and a wake-up would take, and recent waits are the best guess of that.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define PATIENCE_MOST_NS 200000

/* After so long without sleep a poller is under load, and one pause should not cost it a kick. */
#define PATIENCE_LOADED_NS 2000000

/* For each piece of work that is found, after a wait that did or did not end in sleep. */
static inline void patience_learn(uint64_t *patience_ns, bool has_slept, uint64_t waited_ns,
				  uint64_t awake_ns)
{
	if (has_slept && waited_ns > PATIENCE_MOST_NS)
		*patience_ns /= 2;
	else if (has_slept && 2 * waited_ns < PATIENCE_MOST_NS)
		*patience_ns = 2 * waited_ns;
	else if (has_slept || awake_ns > PATIENCE_LOADED_NS)
		*patience_ns = PATIENCE_MOST_NS;
}

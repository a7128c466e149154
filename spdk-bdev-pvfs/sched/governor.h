/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Finds how much work may be in a device before requests suffer. It learns the latency of each
 * kind of request while that work is at the floor, and moves a bound by how later ones compare.
 * One thread at a time.
 */
#pragma once

#include "cost.h"

/* The least that is ever granted: one request of 128 KiB, or a few small ones. */
#define BOUND_FLOOR KIB(128)
/* A latency target may ask for less. */
#define BOUND_LEAST KIB(32)

struct baseline {
	uint32_t mean_ns, deviation_ns, count;
};

struct governor {
	uint64_t bound;
	int32_t streak; /* requests on time, less what the late ones owe */
	bool probing;
	uint32_t probe_samples; /* that the probe still wants */
	uint64_t probe_ns;	/* when it began, or else when the next may */
	uint64_t spare_from_ns; /* no VM was behind its share for a while before this */
	struct baseline baselines[SCHED_KINDS];
};

void governor_init(struct governor *governor);

/* The bound to use now. From time to time it is the floor for a moment, to learn anew. */
uint64_t governor_bound(struct governor *governor, uint64_t now_ns);

/* A request of a higher priority than the bounded work. A pause is part of its latency. */
void governor_guard(struct governor *governor, const struct sched_ticket *ticket,
		    uint32_t latency_ns, uint32_t paused_ns);

/* A request that is part of the bounded work, which several VMs share. */
void governor_share(struct governor *governor, const struct sched_ticket *ticket,
		    uint32_t latency_ns);

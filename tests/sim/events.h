/* SPDX-License-Identifier: BSD-3-Clause */
/* The simulation's clock and its chance. */
#pragma once

#include "heap.h"

#define US UINT64_C(1000)
#define MS (1000 * US)

struct event {
	struct heap_node node;
	void (*run)(struct event *event);
};

extern uint64_t now_ns;

void event_at(struct event *event, uint64_t time_ns, void (*run)(struct event *));

/* Runs the earliest event. One must be waiting. */
void event_run_next(void);

void random_seed(unsigned int seed);
uint64_t random_below(uint64_t limit);

/* Log-normal, around a median. */
uint64_t random_spread(uint64_t median, double sigma);

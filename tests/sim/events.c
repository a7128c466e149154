/* SPDX-License-Identifier: BSD-3-Clause */
#include "events.h"

#include <math.h>
#include <stdlib.h>

uint64_t now_ns = 1000 * MS;

static struct heap_node *events;

void event_at(struct event *event, uint64_t time_ns, void (*run)(struct event *))
{
	event->node.key = time_ns;
	event->run = run;
	heap_push(&events, &event->node);
}

void event_run_next(void)
{
	struct event *event = (struct event *)heap_pop(&events);

	if (event->node.key < now_ns)
		abort();
	now_ns = event->node.key;
	event->run(event);
}

void random_seed(unsigned int seed)
{
	srand48(seed);
}

uint64_t random_below(uint64_t limit)
{
	return (uint64_t)(drand48() * (double)limit);
}

uint64_t random_spread(uint64_t median, double sigma)
{
	double normal = sqrt(-2 * log(1 - drand48())) * cos(2 * M_PI * drand48());

	return (uint64_t)((double)median * exp(sigma * normal));
}

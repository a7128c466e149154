/* SPDX-License-Identifier: BSD-3-Clause */
#include "placement.h"

#include "spdk/env.h"

static bool is_on_node(const struct reactor *reactor, int32_t node)
{
	return node == SPDK_ENV_NUMA_ID_ANY || reactor->numa_node == node;
}

/*
 * Each reactor that uses a drive takes one of its queues, and the application's always has one.
 * The rest go to the same reactors for every volume, so that they never run out. Returns how many
 * lanes it has marked.
 */
static unsigned int mark_lanes(struct port *port, int32_t node)
{
	uint32_t spare_queues = port->info->max_threads - 1;
	unsigned int marked = 0;

	for (unsigned int i = reactor_count(); i-- > 0;) {
		const struct reactor *reactor = reactor_at(i);
		bool has_queue = reactor == reactor_of_application();

		if (!is_on_node(reactor, node) || (!has_queue && spare_queues == 0))
			continue;
		spare_queues -= !has_queue;
		port->lanes[i].eligible = true;
		marked++;
	}
	return marked;
}

static void get_channel(void *argument)
{
	struct port *port = argument;

	for (unsigned int i = 0; i < reactor_count(); i++) {
		if (reactor_at(i)->thread == spdk_get_thread())
			port->lanes[i].channel = spdk_get_io_channel(port->volume);
	}
}

void placement_begin(struct port *port)
{
	if (mark_lanes(port, port->info->numa_node) == 0)
		mark_lanes(port, SPDK_ENV_NUMA_ID_ANY);

	/* Not as a VM starts: asking a resetting drive for a queue would stop that whole reactor.
	 */
	for (unsigned int i = 0; i < reactor_count() && port->info->max_threads != UINT32_MAX;
	     i++) {
		if (port->lanes[i].eligible)
			reactor_call(reactor_at(i), get_channel, port);
	}
}

static void put_channel(void *channel)
{
	spdk_put_io_channel(channel);
}

void placement_end(struct port *port)
{
	for (unsigned int i = 0; i < reactor_count(); i++) {
		if (port->lanes[i].channel)
			reactor_call(reactor_at(i), put_channel, port->lanes[i].channel);
		port->lanes[i].channel = NULL;
		port->lanes[i].eligible = false;
	}
}

struct reactor *placement_choose(const struct port *port)
{
	struct reactor *best = NULL;

	/* From the last, because the first also answers RPCs. */
	for (unsigned int i = reactor_count(); i-- > 0;) {
		struct reactor *reactor = reactor_at(i);
		unsigned int own = port->lanes[i].queues;

		if (port->lanes[i].eligible &&
		    (!best || own < port->lanes[best->index].queues ||
		     (own == port->lanes[best->index].queues && reactor->load < best->load)))
			best = reactor;
	}
	return best;
}

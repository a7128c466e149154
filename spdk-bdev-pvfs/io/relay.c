/* SPDX-License-Identifier: BSD-3-Clause */
#include "relay.h"

#include "spdk/util.h"
#include "split.h"
#include "support/fiber.h"

#define POLL_US 200

static void relayed_done(struct pvfs_io *io, int status)
{
	struct io_part *part = io_part_of(io);
	struct pvfs_io *whole = part->whole;

	((struct relay_way *)part->context)->under_way--;
	io_part_end(part);
	whole->done(whole, status);
}

static void submit(struct layer_channel *channel, struct pvfs_io *io)
{
	struct relay *relay = SPDK_CONTAINEROF(channel, struct relay, channel);
	struct relay_way *way = &relay->ways[relay->way];
	struct io_part *part = io_part_new(io, io->offset, io->length);

	if (!part) {
		io->done(io, -ENOMEM);
		return;
	}
	part->context = way;
	part->io.done = relayed_done;
	way->under_way++;
	layer_submit(way->below, &part->io);
}

static void close_channel(struct layer_channel *channel)
{
}

static struct layer_channel *open_channel(struct layer *layer)
{
	return &SPDK_CONTAINEROF(layer, struct relay, layer)->channel;
}

static void close_way(struct relay_way *way)
{
	while (way->under_way)
		fiber_sleep(POLL_US);
	if (way->below)
		way->below->close(way->below);
	way->below = NULL;
}

int relay_lead_to(struct relay *relay, struct layer *below)
{
	struct layer_channel *opened = below->open_channel(below);

	if (!opened)
		return -ENOMEM;
	if (!relay->layer.open_channel) {
		relay->layer =
			(struct layer){ open_channel, below->block_size, below->zeroing_costs_as };
		relay->channel = (struct layer_channel){ .submit = submit, .close = close_channel };
	}
	relay->way ^= 1;
	relay->ways[relay->way].below = opened;
	close_way(&relay->ways[relay->way ^ 1]);
	return 0;
}

void relay_close(struct relay *relay)
{
	close_way(&relay->ways[relay->way]);
}

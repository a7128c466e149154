/* SPDX-License-Identifier: BSD-3-Clause */
#include "ranks.h"

#include "support/clock.h"

/* Requests go whole, so when a bound ends, the reactor's other work has a turn after so much. */
#define TURN_BYTES (UINT64_C(1) << 20)

static struct sched_vm policies[PVFS_RANKS] = {
	[PVFS_RANK_URGENT] = { .priority = 0, .weight = 1 },
	[PVFS_RANK_NORMAL] = { .priority = 1, .weight = 1 },
	[PVFS_RANK_IDLE] = { .priority = 2, .weight = 1 },
};

static struct rank_lane *lane_of(const struct pvfs_io *io)
{
	return flow_channel_of(io->internal.rank.channel->queue)->rank_lane;
}

/* Adds to `bytes`. */
static bool send_next(struct rank_lane *lane, uint64_t *bytes)
{
	struct sched_ticket ticket;
	uint64_t length;
	struct sched_request *request =
		sched_next(&lane->lane, false, clock_now_ns(), &length, &ticket);

	if (!request)
		return false;

	struct pvfs_io *io = SPDK_CONTAINEROF(request, struct pvfs_io, internal.rank.request);

	dispatch_held_requests--;
	lane->held--;
	*bytes += length;
	io->internal.rank.ticket = ticket;
	dispatch_submit(io->internal.rank.channel, io);
	return true;
}

/* Returns whether anything went. A request that ends at once comes back here, and must not nest. */
static bool pump(struct rank_lane *lane)
{
	uint64_t bytes = 0;
	bool sent = false;

	if (lane->pumping)
		return false;
	lane->pumping = true;
	while (lane->held && bytes < TURN_BYTES && send_next(lane, &bytes))
		sent = true;
	lane->pumping = false;
	if (lane->held && !lane->polling) {
		lane->polling = true;
		spdk_poller_resume(lane->poller);
	}
	return sent;
}

static int poll_lane(void *argument)
{
	struct rank_lane *lane = argument;

	if (lane->held)
		return pump(lane) ? SPDK_POLLER_BUSY : SPDK_POLLER_IDLE;
	lane->polling = false;
	spdk_poller_pause(lane->poller);
	return SPDK_POLLER_IDLE;
}

static void io_done(struct pvfs_io *io, int status)
{
	struct pvfs_io_rank *ours = &io->internal.rank;
	struct rank_lane *lane = lane_of(io);

	ours->ticket.sampled &= !io->internal.overhead.hides_drive;
	sched_done(&lane->queues[io->rank], &ours->ticket, clock_now_ns());
	io->done = ours->done;
	io->done(io, status);
	if (lane->held)
		pump(lane);
}

static struct ranks *find_or_make_ranks(_Atomic(struct ranks *) *place)
{
	size_t size = sizeof(struct ranks) + drive_seats() * sizeof(struct sched_seat);
	struct ranks *found = *place;
	struct ranks *made = found ? NULL : aligned_alloc(_Alignof(struct ranks), size);

	if (!made)
		return found;
	memset(made, 0, size);
	sched_device_init(&made->device, made->seats, drive_seats());
	for (int rank = 0; rank < PVFS_RANKS; rank++)
		made->flows[rank].vm = &policies[rank];
	if (atomic_compare_exchange_strong(place, &found, made))
		return made;
	free(made);
	return found;
}

static struct rank_lane *open_lane(struct ranks *ranks)
{
	struct rank_lane *lane = ranks ? calloc(1, sizeof(*lane)) : NULL;

	if (!lane || !sched_lane_open(&lane->lane, &ranks->device)) {
		free(lane);
		return NULL;
	}
	for (int rank = 0; rank < PVFS_RANKS; rank++)
		sched_queue_init(&lane->queues[rank], &lane->lane, &ranks->flows[rank]);
	lane->poller = spdk_poller_register_named(poll_lane, lane, 0, "pvfs_ranks");
	lane->polling = true;
	if (lane->poller)
		return lane;
	sched_lane_close(&lane->lane);
	free(lane);
	return NULL;
}

void ranks_submit_in_order(struct dispatch_channel *channel, struct pvfs_io *io)
{
	struct flow_channel *flow = flow_channel_of(channel->queue);
	struct pvfs_io_rank *ours = &io->internal.rank;
	enum pvfs_op op = dispatch_op_to_charge(channel, io);
	uint64_t length = io->op == PVFS_OP_FLUSH ? 0 : io->length;

	if (!flow->rank_lane)
		flow->rank_lane = open_lane(find_or_make_ranks(flow->ranks));

	struct rank_lane *lane = flow->rank_lane;

	/* Without memory it only loses its place in the order. */
	if (!lane) {
		dispatch_submit(channel, io);
		return;
	}
	ours->done = io->done;
	ours->channel = channel;
	io->done = io_done;
	if (sched_pass(&lane->queues[io->rank], op, length, clock_now_ns(), &ours->ticket)) {
		dispatch_submit(channel, io);
		return;
	}
	/* It goes whole, since each piece would count against the VM's `max_iops`. */
	ours->request = (struct sched_request){ .op = op, .offset = io->offset, .length = length };
	dispatch_held_requests++;
	lane->held++;
	sched_hold(&lane->queues[io->rank], &ours->request, clock_now_ns());
	pump(lane);
}

void ranks_hurry(struct rank_lane *lane)
{
	if (!lane)
		return;

	bool was_pumping = lane->pumping;

	lane->pumping = true;
	do
		lane->lane.ignores_bounds = true;
	while (lane->held && send_next(lane, &(uint64_t){ 0 }));
	lane->lane.ignores_bounds = false;
	lane->pumping = was_pumping;
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "dispatch.h"

#include "counters.h"
#include "io/split.h"
#include "spdk/likely.h"
#include "spdk/util.h"
#include "support/clock.h"

/* Of one drive on one thread. */
#define MAX_PIECES 64

_Thread_local unsigned int dispatch_held_requests;

unsigned int pvfs_held_requests(void)
{
	return dispatch_held_requests;
}

static inline struct drive_channel *drive_of(const struct dispatch_channel *channel)
{
	return SPDK_CONTAINEROF(channel->queue->lane, struct drive_channel, lane);
}

static bool pump(struct drive_channel *drive);

static void count_held(struct pvfs_thread_counters *counters, const struct pvfs_io *io,
		       uint64_t now_ns)
{
	const struct pvfs_io_turn *turn = &io->internal.turn;
	enum pvfs_throttle reason =
		turn->request.was_capped ? PVFS_THROTTLE_CAP : PVFS_THROTTLE_NEIGHBOUR;

	histogram_add(&counters->held[io->op], now_ns - turn->arrived_ns);
	histogram_add(&counters->held_waiting, turn->sent_ns - turn->arrived_ns);
	histogram_add(&counters->held_in_device, now_ns - turn->sent_ns);
	pvfs_count(&counters->throttled[reason], 1);
	pvfs_count(&counters->throttled_ns[reason], turn->sent_ns - turn->arrived_ns);
}

static inline void count_ended(const struct pvfs_io *io, int status, uint64_t now_ns)
{
	const struct pvfs_io_turn *turn = &io->internal.turn;
	struct pvfs_thread_counters *counters = turn->channel->counters;
	uint64_t time_ns = now_ns - turn->arrived_ns;
	uint64_t target_ns = turn->channel->queue->policy.latency_us * UINT64_C(1000);

	if (spdk_likely(turn->sent_ns == turn->arrived_ns))
		histogram_add(&counters->ops[io->op].direct, time_ns);
	else
		count_held(counters, io, now_ns);
	if (spdk_likely(status == 0))
		pvfs_count(&counters->ops[io->op].bytes, io->length);
	if (spdk_unlikely(target_ns) && time_ns > target_ns && io->op <= PVFS_OP_WRITE)
		pvfs_count(&counters->late, 1);
}

static inline void complete(struct pvfs_io *io, int status, uint64_t now_ns)
{
	if (counters_timing && !io->implied)
		count_ended(io, status, now_ns);
	io->done = io->internal.turn.done;
	io->done(io, status);
}

/* For a request, or a piece of one, that has come back from the layer below. */
static inline void settle(struct sched_queue *queue, struct pvfs_io *io, uint64_t now_ns)
{
	const struct pvfs_io_overhead *overhead = &io->internal.overhead;

	io->internal.turn.ticket.sampled &= !overhead->hides_drive;
	sched_done(queue, &io->internal.turn.ticket, now_ns);
	if (spdk_unlikely(overhead->requests | overhead->bytes))
		sched_surcharge(queue, overhead->requests, overhead->bytes, now_ns);
}

static void whole_done(struct pvfs_io *io, int status)
{
	struct dispatch_channel *channel = io->internal.turn.channel;
	struct drive_channel *drive = drive_of(channel);
	uint64_t now_ns = clock_now_ns();

	settle(channel->queue, io, now_ns);
	complete(io, status, now_ns);
	if (spdk_unlikely(drive->lane.held))
		pump(drive);
}

static void end_piece(struct pvfs_io *whole, int status)
{
	struct pvfs_io_turn *turn = &whole->internal.turn;

	drive_of(turn->channel)->pieces--;
	if (!turn->status)
		turn->status = status;
	if (--turn->pieces == 0 && turn->request.length == 0)
		complete(whole, turn->status, clock_now_ns());
}

static void piece_done(struct pvfs_io *io, int status)
{
	struct pvfs_io *whole = io_part_of(io)->whole;
	struct drive_channel *drive = drive_of(whole->internal.turn.channel);

	settle(whole->internal.turn.channel->queue, io, clock_now_ns());
	io_part_end(io_part_of(io));
	end_piece(whole, status);
	pump(drive);
}

static void send_piece(struct pvfs_io *whole, uint64_t length, struct sched_ticket ticket)
{
	struct pvfs_io_turn *turn = &whole->internal.turn;
	struct io_part *piece = io_part_new(whole, turn->request.offset - length, length);

	turn->pieces++;
	drive_of(turn->channel)->pieces++;
	if (!piece) {
		ticket.sampled = false;
		sched_done(turn->channel->queue, &ticket, clock_now_ns());
		end_piece(whole, -ENOMEM);
		return;
	}
	piece->io.done = piece_done;
	piece->io.internal.turn.ticket = ticket;
	layer_submit(turn->channel->below, &piece->io);
}

static bool send_next(struct drive_channel *drive)
{
	struct sched_ticket ticket;
	uint64_t length;
	struct sched_request *request = sched_next(&drive->lane, drive->pieces < MAX_PIECES,
						   clock_now_ns(), &length, &ticket);

	if (!request)
		return false;

	struct pvfs_io *io = SPDK_CONTAINEROF(request, struct pvfs_io, internal.turn.request);

	dispatch_held_requests -= request->length == 0;
	io->internal.turn.sent_ns = clock_now_ns();
	if (request->is_cut) {
		send_piece(io, length, ticket);
	} else {
		io->internal.turn.ticket = ticket;
		layer_submit(io->internal.turn.channel->below, io);
	}
	return true;
}

/* Returns whether anything went. A request that ends at once comes back here, and must not nest. */
static bool pump(struct drive_channel *drive)
{
	bool sent = false;

	if (drive->pumping)
		return false;
	drive->pumping = true;
	while (drive->lane.held && send_next(drive))
		sent = true;
	drive->pumping = false;

	if (drive->lane.held && !drive->polling) {
		drive->polling = true;
		spdk_poller_resume(drive->poller);
	}
	return sent;
}

static int poll_drive(void *channel)
{
	struct drive_channel *drive = channel;

	if (drive->lane.held)
		return pump(drive) ? SPDK_POLLER_BUSY : SPDK_POLLER_IDLE;
	drive->polling = false;
	spdk_poller_pause(drive->poller);
	return SPDK_POLLER_IDLE;
}

static void hold(struct dispatch_channel *channel, struct pvfs_io *io, uint64_t now_ns)
{
	struct pvfs_io_turn *turn = &io->internal.turn;

	turn->pieces = 0;
	turn->status = 0;
	turn->request = (struct sched_request){
		.op = dispatch_op_to_charge(channel, io),
		.offset = io->offset,
		.length = io->op == PVFS_OP_FLUSH ? 0 : io->length,
		.unit = channel->block_size,
	};
	dispatch_held_requests++;
	sched_hold(channel->queue, &turn->request, now_ns);
	pump(drive_of(channel));
}

static inline void begin(struct dispatch_channel *channel, struct pvfs_io *io, uint64_t now_ns)
{
	struct pvfs_io_turn *turn = &io->internal.turn;

	pvfs_count(&channel->counters->ops[io->op].started, !io->implied);
	turn->done = io->done;
	turn->channel = channel;
	turn->arrived_ns = turn->sent_ns = now_ns;
	io->internal.overhead = (struct pvfs_io_overhead){ 0 };
	io->done = whole_done;
}

void dispatch_answer(struct dispatch_channel *channel, struct pvfs_io *io, int status)
{
	begin(channel, io, 0);
	complete(io, status, 0);
}

void dispatch_submit(struct dispatch_channel *channel, struct pvfs_io *io)
{
	struct pvfs_io_turn *turn = &io->internal.turn;
	uint64_t now_ns = clock_now_ns();

	begin(channel, io, now_ns);
	if (spdk_likely(sched_pass(channel->queue, dispatch_op_to_charge(channel, io), io->length,
				   now_ns, &turn->ticket)))
		layer_submit(channel->below, io);
	else
		hold(channel, io, now_ns);
}

static void submit(struct layer_channel *channel, struct pvfs_io *io)
{
	dispatch_submit(dispatch_channel_of(channel), io);
}

static void close_channel(struct layer_channel *layer_channel)
{
	struct dispatch_channel *channel = dispatch_channel_of(layer_channel);

	if (channel->below)
		channel->below->close(channel->below);
	spdk_put_io_channel(channel->flow);
	free(channel);
}

static bool connect_channel(struct dispatch_channel *channel, const struct dispatcher *dispatcher)
{
	struct drive_channel *drive = drive_of(channel);
	unsigned int seat = (unsigned int)(drive->lane.seat - drive->lane.device->seats);

	if (!drive->poller) {
		drive->poller = spdk_poller_register_named(poll_drive, drive, 0, "pvfs_dispatch");
		drive->polling = true;
	}
	channel->counters = counters_of_seat(dispatcher->counters, seat);
	channel->below = dispatcher->below->open_channel(dispatcher->below);
	return drive->poller && channel->counters && channel->below;
}

static struct layer_channel *open_channel(struct layer *layer)
{
	const struct dispatcher *dispatcher = SPDK_CONTAINEROF(layer, struct dispatcher, layer);
	struct dispatch_channel *channel = malloc(sizeof(*channel));
	struct spdk_io_channel *flow = channel ? spdk_get_io_channel(dispatcher->flow) : NULL;

	if (!flow) {
		free(channel);
		return NULL;
	}
	*channel = (struct dispatch_channel){
		.layer = { .submit = submit, .close = close_channel },
		.queue = &((struct flow_channel *)spdk_io_channel_get_ctx(flow))->queue,
		.flow = flow,
		.block_size = layer->block_size,
		.zeroing_costs_as = layer->zeroing_costs_as,
	};
	if (connect_channel(channel, dispatcher))
		return &channel->layer;
	close_channel(&channel->layer);
	return NULL;
}

int dispatcher_open(struct dispatcher *dispatcher, struct layer *below, const char *drive,
		    struct sched_vm *vm, struct pvfs_counters *counters, struct pvfs_error *error)
{
	*dispatcher = (struct dispatcher){
		.layer = { open_channel, below->block_size, below->zeroing_costs_as },
		.below = below,
		.flow = flow_get(drive, vm, error),
		.counters = counters,
	};
	return dispatcher->flow ? 0 : error->code;
}

void dispatcher_close(struct dispatcher *dispatcher)
{
	if (dispatcher->flow)
		flow_put(dispatcher->flow);
}

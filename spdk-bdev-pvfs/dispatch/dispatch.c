/* SPDX-License-Identifier: BSD-3-Clause */
#include "dispatch.h"

#include "drive.h"
#include "spdk/likely.h"
#include "spdk/util.h"
#include "support/clock.h"
#include "volume/counters.h"
#include "volume/volume.h"

#define LONG_DISCARD_CLUSTERS 4

static _Thread_local unsigned int held_requests;

unsigned int pvfs_held_requests(void)
{
	return held_requests;
}

static inline struct drive_channel *drive_of(const struct volume_channel *channel)
{
	return SPDK_CONTAINEROF(channel->queue->lane, struct drive_channel, lane);
}

static inline void send_down(struct volume_channel *channel, struct pvfs_io *io)
{
	if (channel->pool)
		pool_submit(spdk_io_channel_get_ctx(channel->pool), channel->volume->disk, io);
	else
		device_submit(&channel->device, io);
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

static inline void finish(struct pvfs_io *io, int status, uint64_t now_ns)
{
	if (counters_timing && !io->implied)
		count_ended(io, status, now_ns);
	io->done = io->internal.turn.done;
	io->done(io, status);
}

static void whole_done(struct pvfs_io *io, int status)
{
	struct volume_channel *channel = io->internal.turn.channel;
	uint64_t now_ns = clock_now_ns();

	sched_done(channel->queue, &io->internal.turn.ticket, now_ns);
	finish(io, status, now_ns);
	if (spdk_unlikely(channel->queue->lane->held))
		pump(drive_of(channel));
}

static void piece_done(struct pvfs_io *io, int status)
{
	struct piece *piece = SPDK_CONTAINEROF(io, struct piece, io);
	struct pvfs_io_turn *turn = &piece->whole->internal.turn;
	struct drive_channel *drive = drive_of(turn->channel);

	sched_done(turn->channel->queue, &io->internal.turn.ticket, clock_now_ns());
	piece->next_free = drive->free;
	drive->free = piece;

	turn->status = turn->status ?: status;
	if (--turn->pieces == 0 && turn->request.length == 0)
		finish(piece->whole, turn->status, clock_now_ns());
	pump(drive);
}

/* Gives the piece the buffers of its range. */
static void take_buffers(struct piece *piece)
{
	const struct iovec *from = piece->whole->iov;
	uint64_t skip = piece->io.offset - piece->whole->offset;

	for (; skip >= from->iov_len; from++)
		skip -= from->iov_len;
	for (uint64_t left = piece->io.length, size; left; left -= size, from++, skip = 0) {
		size = spdk_min(from->iov_len - skip, left);
		piece->iov[piece->io.iov_count++] =
			(struct iovec){ (uint8_t *)from->iov_base + skip, size };
	}
}

static struct pvfs_io *cut_piece(struct drive_channel *drive, struct pvfs_io *whole,
				 uint64_t length)
{
	struct piece *piece = drive->free ?: &drive->pieces[drive->pieces_touched++];

	if (drive->free)
		drive->free = piece->next_free;
	piece->whole = whole;
	piece->io = (struct pvfs_io){
		.done = piece_done,
		.op = whole->op,
		.must_copy = whole->must_copy,
		.offset = whole->internal.turn.request.offset - length,
		.length = length,
		.iov = piece->iov,
	};
	if (whole->op <= PVFS_OP_WRITE)
		take_buffers(piece);
	whole->internal.turn.pieces++;
	return &piece->io;
}

static bool send_next(struct drive_channel *drive)
{
	bool may_cut = drive->free || drive->pieces_touched < DRIVE_PIECES;
	struct sched_ticket ticket;
	uint64_t length;
	struct sched_request *request =
		sched_next(&drive->lane, may_cut, clock_now_ns(), &length, &ticket);

	if (!request)
		return false;

	struct pvfs_io *whole = SPDK_CONTAINEROF(request, struct pvfs_io, internal.turn.request);
	struct pvfs_io *io = request->is_cut ? cut_piece(drive, whole, length) : whole;

	held_requests -= request->length == 0;
	whole->internal.turn.sent_ns = clock_now_ns();
	io->internal.turn.ticket = ticket;
	send_down(whole->internal.turn.channel, io);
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

int dispatch_poll(void *channel)
{
	struct drive_channel *drive = channel;

	if (drive->lane.held)
		return pump(drive) ? SPDK_POLLER_BUSY : SPDK_POLLER_IDLE;
	drive->polling = false;
	spdk_poller_pause(drive->poller);
	return SPDK_POLLER_IDLE;
}

/* A PCI drive's zeros are read back. A long discard that frees clusters zeroes only its ends. */
static inline enum pvfs_op op_to_charge(const struct pvfs_volume *volume, const struct pvfs_io *io)
{
	const struct pool_disk *disk = volume->disk;

	if (spdk_likely(io->op <= PVFS_OP_FLUSH) || !volume->info.needs_dma)
		return io->op;
	if (io->op == PVFS_OP_DISCARD &&
	    (!disk ||
	     (disk->releases && io->length >> disk->pool->cluster_shift >= LONG_DISCARD_CLUSTERS)))
		return PVFS_OP_DISCARD;
	return PVFS_OP_READ_BACK;
}

static uint32_t cutting_unit(const struct pvfs_volume *volume, const struct pvfs_io *io)
{
	if (io->op <= PVFS_OP_WRITE && io->iov_count > PIECE_BUFFERS)
		return 0;
	/* Only the discard of a whole cluster frees it. */
	if (io->op == PVFS_OP_DISCARD && volume->disk && volume->disk->releases)
		return UINT32_C(1) << volume->disk->pool->cluster_shift;
	return volume->info.block_size;
}

static void hold(struct volume_channel *channel, struct pvfs_io *io, uint64_t now_ns)
{
	struct pvfs_io_turn *turn = &io->internal.turn;

	turn->pieces = 0;
	turn->status = 0;
	turn->request = (struct sched_request){
		.op = op_to_charge(channel->volume, io),
		.offset = io->offset,
		.length = io->op == PVFS_OP_FLUSH ? 0 : io->length,
		.unit = cutting_unit(channel->volume, io),
	};
	held_requests++;
	sched_hold(channel->queue, &turn->request, now_ns);
	pump(drive_of(channel));
}

static inline void begin(struct volume_channel *channel, struct pvfs_io *io, uint64_t now_ns)
{
	struct pvfs_io_turn *turn = &io->internal.turn;

	pvfs_count(&channel->counters->ops[io->op].started, !io->implied);
	turn->done = io->done;
	turn->channel = channel;
	turn->arrived_ns = turn->sent_ns = now_ns;
	io->done = whole_done;
}

void dispatch_answer(struct volume_channel *channel, struct pvfs_io *io, int status)
{
	begin(channel, io, 0);
	finish(io, status, 0);
}

void dispatch_submit(struct volume_channel *channel, struct pvfs_io *io)
{
	struct pvfs_io_turn *turn = &io->internal.turn;
	uint64_t now_ns = clock_now_ns();

	begin(channel, io, now_ns);
	if (spdk_likely(sched_pass(channel->queue, op_to_charge(channel->volume, io), io->length,
				   now_ns, &turn->ticket)))
		send_down(channel, io);
	else
		hold(channel, io, now_ns);
}

void pvfs_hurry(struct spdk_io_channel *channel)
{
	sched_hurry(((struct volume_channel *)spdk_io_channel_get_ctx(channel))->queue,
		    clock_now_ns());
}

bool pvfs_owes(struct spdk_io_channel *channel)
{
	return sched_owes(((struct volume_channel *)spdk_io_channel_get_ctx(channel))->queue,
			  clock_now_ns());
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "read.h"

#include "io/split.h"
#include "request.h"
#include "spdk/likely.h"
#include "support/clock.h"

/* Differences below this are the reactor's own round. */
#define LEAST_READ_NS 20000

static inline uint64_t expected_wait(const struct member_channel *channel)
{
	return (channel->under_way + 1) * (channel->read_ns + LEAST_READ_NS);
}

int mirror_slow_half(const struct mirror_channel *channel)
{
	uint64_t first = expected_wait(channel->halves[0].channel);
	uint64_t second = expected_wait(channel->halves[1].channel);

	if (2 * first > 3 * second)
		return 0;
	return 2 * second > 3 * first ? 1 : -1;
}

static inline unsigned int choose_half(struct mirror_channel *channel, unsigned int roles)
{
	if (spdk_unlikely(roles != ROLES_HEALTHY))
		return source_in(channel->mirror, roles);

	int slow = mirror_slow_half(channel);

	channel->last_reader = (slow < 0 ? channel->last_reader : (unsigned int)slow) ^ 1;
	return channel->last_reader;
}

/* `member` is NULL if it has left. */
static void after_failure(struct mirror_channel *channel, const struct member_channel *member,
			  struct pvfs_io *io, int status)
{
	unsigned int current = current_in(channel->mirror->roles);
	bool works = member && !member->member->fault;

	if (works && current == BOTH_HALVES)
		layer_submit(&channel->for_mending, io);
	else if (works && current == 1U << member->member->half)
		io->done(io, status);
	else
		layer_submit(&channel->layer, io); /* it has been given up, or is just being */
}

static void read_in_place_done(struct pvfs_io *io, int status)
{
	const struct pvfs_io_mirror *ours = &io->internal.mirror;
	struct member_channel *member = ours->member;

	member_channel_note_read(member, clock_now_ns() - ours->sent_ns);
	io->done = ours->done;
	if (spdk_likely(!status)) {
		member_channel_leave(member);
		io->done(io, 0);
		return;
	}
	after_failure(ours->channel, member, io, status);
	member_channel_leave(member);
}

static void copied_read_done(struct mirror_request *request)
{
	struct mirror_channel *channel = request->channel;
	const struct leg *leg = &request->legs[request->legs[1].channel || request->legs[1].status];
	const struct member_channel *member = leg->channel;
	int status = leg->status;

	if (spdk_unlikely(status)) {
		after_failure(channel, member, request_end(request), status);
		return;
	}
	io_copy(request->whole, request->offset, request->buffers[0].bytes, request->length);
	request_complete(request, 0);
}

static void begin_copied_read(struct mirror_request *request)
{
	struct mirror_channel *channel = request->channel;
	unsigned int half = choose_half(channel, request->roles);
	void *bytes = request->buffers[0].bytes;

	/* A null bdev fills no buffer, and this one may have held another VM's data. */
	if (channel->halves[half].channel->member->device.is_null)
		memset(bytes, 0, request->length);
	request_send(request, PVFS_OP_READ, 1U << half, (void *[]){ bytes, bytes },
		     copied_read_done);
}

/* A half that has left may be believed again, until that is recorded. */
static bool is_unsettled(unsigned int roles)
{
	return (roles & ROLES_SETTLING) || lost_unrecorded_in(roles);
}

void mirror_read(struct mirror_channel *channel, struct pvfs_io *io)
{
	static const struct request_kind copied = { .buffers = 1, .begin = begin_copied_read };
	unsigned int roles = channel->mirror->roles;

	if (spdk_unlikely(roles != ROLES_HEALTHY) && is_unsettled(roles)) {
		if (crosses_chunks(io)) {
			io_split(&channel->layer, io, request_next_chunk);
			return;
		}
		if (channel->mirror->unsynced[region_of(channel->mirror, io->offset)]) {
			layer_submit(&channel->for_mending, io);
			return;
		}
	}

	if (spdk_likely(channel->reads_in_place && !io->must_copy)) {
		const struct mirror_half *half = &channel->halves[choose_half(channel, roles)];

		io->internal.mirror.done = io->done;
		io->internal.mirror.channel = channel;
		io->internal.mirror.member = half->channel;
		io->internal.mirror.sent_ns = clock_now_ns();
		io->done = read_in_place_done;
		member_channel_enter(half->channel);
		layer_submit(half->channel->device, io);
	} else if (io->length > MIRROR_CHUNK_BYTES) {
		io_split(&channel->layer, io, request_next_chunk);
	} else {
		request_start(channel, &channel->layer, io, &copied, io->offset, io->length);
	}
}

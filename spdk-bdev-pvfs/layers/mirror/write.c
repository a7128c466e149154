/* SPDX-License-Identifier: BSD-3-Clause */
#include "write.h"

#include "io/split.h"
#include "request.h"
#include "roles.h"
#include "spdk/likely.h"

static bool give_up(const struct mirror_request *request, unsigned int half, const char *why)
{
	const struct member_channel *channel = request->legs[half].channel;

	return !channel || mirror_give_up(request->channel->mirror, channel->member, why);
}

/* If both have failed, the primary stays. */
static void after_failure(struct mirror_request *request)
{
	unsigned int source = source_in(request->channel->mirror, request->roles);
	const char *why = request->whole->op == PVFS_OP_FLUSH ? "a flush failed" : "a write failed";

	for (unsigned int turn = 1; turn <= 2; turn++) {
		unsigned int half = (source + turn) % 2;

		if (request->legs[half].status && !give_up(request, half, why)) {
			give_up(request, half ^ 1, "the drive that it was catching up with failed");
			request_complete(request, request->legs[half].status);
			return;
		}
	}
	request_submit_anew(request);
}

static void changed(struct mirror_request *request)
{
	if (spdk_likely(!request->legs[0].status && !request->legs[1].status))
		request_complete(request, 0);
	else
		after_failure(request);
}

static void begin_write(struct mirror_request *request)
{
	const struct pvfs_io *whole = request->whole;
	void *bytes = request->buffers[0].bytes;

	if (spdk_likely(whole->op == PVFS_OP_WRITE))
		io_copy(whole, whole->offset, bytes, whole->length);
	else
		memset(bytes, 0, whole->length);
	request_send(request, PVFS_OP_WRITE, receiving_in(request->roles),
		     (void *[]){ bytes, bytes }, changed);
}

static void begin_flush(struct mirror_request *request)
{
	request_send(request, PVFS_OP_FLUSH, receiving_in(request->roles), NULL, changed);
}

static void discarded(struct mirror_request *request)
{
	request_complete(request, 0);
}

/* The pool discards only what is free, and never reads that. So the halves may differ there. */
static void begin_discard(struct mirror_request *request)
{
	unsigned int halves = receiving_in(request->roles);

	for (unsigned int half = 0; half < 2; half++) {
		const struct member_channel *channel = request->channel->halves[half].channel;

		if (!channel || !device_wants_trims(&channel->member->device))
			halves &= ~(1U << half);
	}
	request_send(request, PVFS_OP_DISCARD, halves, NULL, discarded);
}

void mirror_change(struct mirror_channel *channel, struct pvfs_io *io)
{
	static const struct request_kind write = { .buffers = 1,
						   .locks = true,
						   .marks = true,
						   .needs_record = true,
						   .begin = begin_write };
	static const struct request_kind flush = { .needs_record = true, .begin = begin_flush };
	static const struct request_kind discard = { .needs_record = true, .begin = begin_discard };

	if (io->op == PVFS_OP_FLUSH || io->op == PVFS_OP_DISCARD)
		request_start(channel, &channel->layer, io,
			      io->op == PVFS_OP_FLUSH ? &flush : &discard, io->offset, io->length);
	else if (spdk_unlikely(crosses_chunks(io)))
		io_split(&channel->layer, io, request_next_chunk);
	else
		request_start(channel, &channel->layer, io, &write, io->offset, io->length);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "check.h"

#include "io/split.h"
#include "request.h"
#include "roles.h"
#include "spdk/util.h"

/* NULL for a guest's read. */
static const struct mirror_pass *pass_of(const struct mirror_request *request)
{
	const struct mirror_channel *channel = request->channel;

	return request->entry == &channel->for_passes ? &channel->mirror->pass : NULL;
}

static unsigned int source_of(const struct mirror_request *request)
{
	unsigned int usual = source_in(request->channel->mirror, request->roles);
	const struct mirror_pass *pass = pass_of(request);

	if (pass && pass->source >= 0 && current_in(request->roles) == BOTH_HALVES)
		return (unsigned int)pass->source;
	return usual;
}

static bool overwrites(const struct mirror_request *request)
{
	const struct mirror *mirror = request->channel->mirror;

	if (pass_of(request))
		return pass_of(request)->overwrites;
	return (request->roles & ROLES_SETTLING) &&
	       mirror->unsynced[region_of(mirror, request->offset)];
}

static void report(const struct mirror_request *request, uint64_t offset, enum finding_kind kind)
{
	const struct mirror_pass *pass = pass_of(request);

	if (pass)
		pass->found(pass->context, offset, kind);
}

/* Returns whether the step has failed, and the request has then ended. */
static bool end_after_failure(struct mirror_request *request, const char *why)
{
	struct mirror *mirror = request->channel->mirror;
	const struct leg *leg = &request->legs[request->legs[1].status != 0];

	if (!leg->status)
		return false;
	mirror_mark(mirror, region_of(mirror, request->offset));
	if (!leg->channel || mirror_give_up(mirror, leg->channel->member, why))
		request_submit_anew(request);
	else
		request_complete(request, leg->status);
	return true;
}

static void was_overwritten(struct mirror_request *request)
{
	if (!end_after_failure(request, "a write failed"))
		request_complete(request, 0);
}

/* Both are current, so after another cut this half may be the one that comes back. */
static void difference_was_overwritten(struct mirror_request *request)
{
	if (!end_after_failure(request, "a write failed"))
		request_send(request, PVFS_OP_FLUSH, request->legs[0].channel ? 1 : 2, NULL,
			     was_overwritten);
}

static void repair_was_read(struct mirror_request *request)
{
	if (end_after_failure(request, "it cannot read what was written to it"))
		return;
	request->channel->mirror->repaired_blocks++;
	(request->legs[0].channel ?: request->legs[1].channel)->member->repaired_blocks++;
	report(request, request->offset, FOUND_REPAIRED);
	request_complete(request, 0);
}

static void read_halves(struct mirror_request *request, unsigned int halves,
			void (*step_done)(struct mirror_request *))
{
	request_send(request, PVFS_OP_READ, halves,
		     (void *[]){ request->buffers[0].bytes, request->buffers[1].bytes }, step_done);
}

static void repair_was_written(struct mirror_request *request)
{
	if (!end_after_failure(request, "a block could not be read, nor written anew"))
		read_halves(request, request->legs[0].channel ? 1 : 2, repair_was_read);
}

static void copy_from(struct mirror_request *request, unsigned int half,
		      void (*step_done)(struct mirror_request *))
{
	struct pvfs_io_overhead *overhead = &request->whole->internal.overhead;
	void *bytes = request->buffers[half].bytes;

	if (!request->channel->mirror->is_started) {
		request_complete(request, 0);
		return;
	}
	if (!pass_of(request)) {
		overhead->requests++;
		overhead->bytes += request->length;
	}
	request_send(request, PVFS_OP_WRITE, 1U << (half ^ 1), (void *[]){ bytes, bytes },
		     step_done);
}

static void compare(struct mirror_request *request)
{
	const uint8_t *first = request->buffers[0].bytes, *second = request->buffers[1].bytes;

	for (uint64_t at = 0; at < request->length; at += MIRROR_BLOCK_BYTES) {
		if (memcmp(first + at, second + at, MIRROR_BLOCK_BYTES) == 0)
			continue;
		if (overwrites(request)) {
			copy_from(request, source_of(request), difference_was_overwritten);
			return;
		}
		report(request, request->offset + at, FOUND_DIFFERING);
	}
	request_complete(request, 0);
}

static uint64_t next_block(struct layer_channel *channel, const struct pvfs_io *whole,
			   uint64_t offset, uint64_t left)
{
	return spdk_min(left, MIRROR_BLOCK_BYTES - offset % MIRROR_BLOCK_BYTES);
}

static void go_on_with(struct mirror_request *request, unsigned int good)
{
	const struct pvfs_io *whole = request->whole;
	unsigned int other = good ^ 1;

	if (!pass_of(request))
		io_copy(whole, whole->offset,
			(uint8_t *)request->buffers[good].bytes + (whole->offset - request->offset),
			whole->length);
	if (request->legs[other].status)
		copy_from(request, good, repair_was_written);
	else if (current_in(request->roles) == BOTH_HALVES)
		compare(request);
	else if (receiving_in(request->roles) == BOTH_HALVES && overwrites(request))
		copy_from(request, good, was_overwritten);
	else
		request_complete(request, 0);
}

static bool has_lost_a_drive(const struct mirror_request *request)
{
	return current_in(request->channel->mirror->roles) != current_in(request->roles);
}

static void was_read(struct mirror_request *request)
{
	struct layer_channel *entry = request->entry;
	unsigned int source = source_of(request);
	bool has_failed = request->legs[0].status || request->legs[1].status;

	if (has_lost_a_drive(request)) {
		request_submit_anew(request);
	} else if (has_failed && request->length > MIRROR_BLOCK_BYTES) {
		io_split(entry, request_end(request), next_block);
	} else if (!request->legs[source].status) {
		go_on_with(request, source);
	} else if (request->legs[source ^ 1].channel && !request->legs[source ^ 1].status) {
		go_on_with(request, source ^ 1);
	} else {
		report(request, request->offset, FOUND_UNREADABLE);
		request_complete(request, pass_of(request) ? 0 : request->legs[source].status);
	}
}

static void begin_check(struct mirror_request *request)
{
	/* A null bdev fills no buffer, and these may have held another VM's data. */
	for (int half = 0; half < 2 && !pass_of(request); half++)
		memset(request->buffers[half].bytes, 0, request->length);
	request->whole->internal.overhead.hides_drive = true;
	read_halves(request, current_in(request->roles), was_read);
}

static void start_check(struct mirror_channel *channel, struct layer_channel *entry,
			struct pvfs_io *io)
{
	static const struct request_kind kinds[] = {
		{ .buffers = 2, .locks = true, .begin = begin_check },
		{ .buffers = 2, .locks = true, .needs_record = true, .begin = begin_check },
	};
	/* What a guest reads from one half must not be undone by the other's return. */
	bool needs_record = entry == &channel->for_mending &&
			    channel->mirror->unsynced[region_of(channel->mirror, io->offset)];
	uint64_t first = SPDK_ALIGN_FLOOR(io->offset, MIRROR_BLOCK_BYTES);
	uint64_t end = SPDK_ALIGN_CEIL(io->offset + io->length, MIRROR_BLOCK_BYTES);

	if (crosses_chunks(io))
		io_split(entry, io, request_next_chunk);
	else
		request_start(channel, entry, io, &kinds[needs_record], first, end - first);
}

void mirror_mend(struct layer_channel *entry, struct pvfs_io *io)
{
	start_check(SPDK_CONTAINEROF(entry, struct mirror_channel, for_mending), entry, io);
}

void mirror_pass_over(struct layer_channel *entry, struct pvfs_io *io)
{
	start_check(SPDK_CONTAINEROF(entry, struct mirror_channel, for_passes), entry, io);
}

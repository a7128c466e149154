/* SPDX-License-Identifier: BSD-3-Clause */
#include "request.h"

#include "io/split.h"
#include "roles.h"
#include "spdk/likely.h"
#include "spdk/util.h"
#include "support/clock.h"

#define BLOCKED_PER_ROUND 64

static void start_waiting(struct mirror_channel *channel);

uint64_t request_next_chunk(struct layer_channel *channel, const struct pvfs_io *whole,
			    uint64_t offset, uint64_t left)
{
	return spdk_min(left, MIRROR_CHUNK_BYTES - offset % MIRROR_CHUNK_BYTES);
}

static inline _Atomic uint32_t *locks_of(const struct mirror_request *request)
{
	return &request->channel->mirror
			->locks[request->offset / MIRROR_CHUNK_BYTES % MIRROR_LOCK_WORDS];
}

/* A bit for each block of its chunk. */
static inline uint32_t blocks_of(const struct mirror_request *request)
{
	uint64_t within = request->offset % MIRROR_CHUNK_BYTES;

	return (uint32_t)((UINT64_C(2) << (within + request->length - 1) / MIRROR_BLOCK_BYTES) -
			  (UINT64_C(1) << within / MIRROR_BLOCK_BYTES));
}

/* Blocks are taken in order and kept, so a long range does not starve. */
static inline bool lock_range(struct mirror_request *request)
{
	uint32_t range = blocks_of(request);
	uint32_t missing = range & ~request->locked, found = *locks_of(request), taken;

	do {
		uint32_t busy = found & missing;

		taken = busy ? missing & ((busy & -busy) - 1) : missing;
	} while (taken && !atomic_compare_exchange_weak(locks_of(request), &found, found | taken));
	request->locked |= taken;
	return request->locked == range;
}

static inline void unlock_range(struct mirror_request *request)
{
	if (request->locked)
		atomic_fetch_and(locks_of(request), ~request->locked);
	request->locked = 0;
}

static inline void put_buffers(struct mirror_request *request, struct buffer_share *share)
{
	buffer_put(share, &request->buffers[0]);
	buffer_put(share, &request->buffers[1]);
}

/* NOLINTBEGIN(misc-no-recursion): start_waiting() does not nest */
/* It is on no list. */
static inline struct pvfs_io *release(struct mirror_request *request)
{
	struct mirror_channel *channel = request->channel;
	struct pvfs_io *whole = request->whole;

	unlock_range(request);
	put_buffers(request, &channel->buffers);
	request->next_free = channel->free;
	channel->free = request;
	if (spdk_unlikely(!TAILQ_EMPTY(&channel->waiting)))
		start_waiting(channel);
	return whole;
}

struct pvfs_io *request_end(struct mirror_request *request)
{
	TAILQ_REMOVE(&request->channel->sent, request, link);
	return release(request);
}

void request_complete(struct mirror_request *request, int status)
{
	struct pvfs_io *whole = request_end(request);

	whole->done(whole, status);
}

void request_submit_anew(struct mirror_request *request)
{
	struct layer_channel *entry = request->entry;

	layer_submit(entry, request_end(request));
}

/* The roles are read after the mark: a half that joins later then finds the region marked. */
static inline bool labels_allow(struct mirror_request *request)
{
	struct mirror *mirror = request->channel->mirror;

	if (request->kind->marks && !mirror_mark(mirror, region_of(mirror, request->offset)))
		return false;
	request->roles = mirror->roles;
	if (spdk_likely(!request->kind->needs_record || !lost_unrecorded_in(request->roles)) ||
	    !mirror->is_started)
		return true;
	mirror_ask_keeper(mirror);
	return false;
}

static void fail_unsent(struct mirror_request *request, int status)
{
	struct pvfs_io *whole = release(request);

	whole->done(whole, status);
}

static inline struct blocked_chunks *blocked_beside(const struct mirror_request *request)
{
	struct mirror_channel *channel = request->channel;

	return &channel->blocked_in[request->offset / MIRROR_CHUNK_BYTES %
				    SPDK_COUNTOF(channel->blocked_in)];
}

static int poll_blocked(void *argument);

static void block(struct mirror_request *request)
{
	struct mirror_channel *channel = request->channel;

	if (!channel->blocked_poller)
		channel->blocked_poller = SPDK_POLLER_REGISTER(poll_blocked, channel, 0);
	if (!channel->blocked_poller) {
		fail_unsent(request, -ENOMEM);
		return;
	}
	TAILQ_INSERT_TAIL(&channel->blocked, request, link);
	channel->blocked_count++;
	blocked_beside(request)->count++;
}

static inline void go_on_with_buffers(struct mirror_request *request)
{
	if (spdk_likely(labels_allow(request))) {
		TAILQ_INSERT_TAIL(&request->channel->sent, request, link);
		request->kind->begin(request);
	} else if (request->failed_records != request->channel->mirror->failed_records) {
		fail_unsent(request, -EIO);
	} else {
		block(request);
	}
}

static inline bool take_buffers(struct mirror_request *request)
{
	struct buffer_share *share = &request->channel->buffers;

	for (unsigned int i = 0; i < request->kind->buffers; i++) {
		if (!buffer_take(share, &request->buffers[i], request->length)) {
			put_buffers(request, share);
			return false;
		}
	}
	return true;
}

/* A request that ends at once comes back here, and must not nest. */
static void start_waiting(struct mirror_channel *channel)
{
	if (channel->is_starting)
		return;
	channel->is_starting = true;
	for (struct mirror_request *request; (request = TAILQ_FIRST(&channel->waiting));) {
		bool has_buffers = take_buffers(request);

		if (!has_buffers && channel->buffers.bytes)
			break;
		TAILQ_REMOVE(&channel->waiting, request, link);
		if (has_buffers)
			go_on_with_buffers(request);
		else
			fail_unsent(request, -ENOMEM);
	}
	channel->is_starting = false;
}
/* NOLINTEND(misc-no-recursion) */

/* The lock comes first, so that a guest's writes which wait for one another hold no buffers. */
static inline void go_on_with_lock(struct mirror_request *request)
{
	struct mirror_channel *channel = request->channel;

	if (!request->kind->buffers || request->buffers[0].bytes ||
	    spdk_likely(TAILQ_EMPTY(&channel->waiting) && take_buffers(request))) {
		go_on_with_buffers(request);
	} else {
		TAILQ_INSERT_TAIL(&channel->waiting, request, link);
		start_waiting(channel);
	}
}

/* A lock that falls free in the middle of a scan is for the oldest, who gets it in the next. */
static bool lock_in_turn(struct mirror_request *request)
{
	struct blocked_chunks *beside = blocked_beside(request);
	uint64_t chunk = request->offset / MIRROR_CHUNK_BYTES;

	if (!request->locked && beside->wanted_chunk == chunk &&
	    (beside->wanted_blocks & blocks_of(request)))
		return false;
	if (lock_range(request))
		return true;
	if (!beside->wanted_blocks) {
		beside->wanted_blocks = blocks_of(request);
		beside->wanted_chunk = chunk;
	}
	return false;
}

static void begin_scan(struct mirror_channel *channel)
{
	channel->scanned_next = TAILQ_FIRST(&channel->blocked);
	channel->left_to_scan = channel->blocked_count;
	for (size_t i = 0; i < SPDK_COUNTOF(channel->blocked_in); i++)
		channel->blocked_in[i].wanted_blocks = 0;
}

static int poll_blocked(void *argument)
{
	struct mirror_channel *channel = argument;

	if (!channel->left_to_scan)
		begin_scan(channel);
	for (int i = 0; i < BLOCKED_PER_ROUND && channel->left_to_scan; i++) {
		struct mirror_request *request = channel->scanned_next;

		channel->scanned_next = TAILQ_NEXT(request, link);
		channel->left_to_scan--;
		if (request->kind->locks && !lock_in_turn(request))
			continue;
		TAILQ_REMOVE(&channel->blocked, request, link);
		channel->blocked_count--;
		blocked_beside(request)->count--;
		go_on_with_lock(request);
	}
	if (TAILQ_EMPTY(&channel->blocked))
		spdk_poller_unregister(&channel->blocked_poller);
	return SPDK_POLLER_BUSY;
}

void request_start(struct mirror_channel *channel, struct layer_channel *entry,
		   struct pvfs_io *whole, const struct request_kind *kind, uint64_t offset,
		   uint64_t length)
{
	struct mirror_request *request = channel->free ?: calloc(1, sizeof(*request));

	if (!request) {
		whole->done(whole, -ENOMEM);
		return;
	}
	channel->free = channel->free ? request->next_free : NULL;
	request->whole = whole;
	request->entry = entry;
	request->channel = channel;
	request->kind = kind;
	request->offset = offset;
	request->length = length;
	request->failed_records = channel->mirror->failed_records;
	/* It must not take a lock from those who have waited for it. */
	if (kind->locks && spdk_unlikely(blocked_beside(request)->count || !lock_range(request)))
		block(request);
	else
		go_on_with_lock(request);
}

/* Its buffers are in the share of the leg that ends last. */
static void left_behind_done(struct mirror_request *request, struct member_channel *member)
{
	put_buffers(request, &member->left_behind);
	free(request);
	member_channel_leave(member);
}

static inline void end_step(struct mirror_request *request)
{
	struct member_channel *first = request->legs[0].channel, *second = request->legs[1].channel;

	request->step_done(request);
	if (first)
		member_channel_put(first);
	if (second)
		member_channel_put(second);
}

static void leg_done(struct pvfs_io *io, int status)
{
	struct leg *leg = SPDK_CONTAINEROF(io, struct leg, io);
	struct mirror_request *request = leg->request;

	if (spdk_unlikely(io->op == PVFS_OP_DISCARD)) {
		leg->channel->member->discard_ended_ns = clock_now_ns();
		leg->channel->member->discards--;
	}
	if (spdk_unlikely(!request->whole)) {
		left_behind_done(request, leg->channel);
		return;
	}
	if (io->op == PVFS_OP_READ)
		member_channel_note_read(leg->channel, clock_now_ns() - request->sent_ns);
	/* The step's end may still look at the channel, so it stays open until then. */
	leg->channel->users++;
	member_channel_leave(leg->channel);
	leg->is_under_way = false;
	leg->status = status;
	/* The other drive's time counts from here, since both may have been held up. */
	request->sent_tick = request->channel->tick;
	if (--request->under_way == 0)
		end_step(request);
}

void request_send(struct mirror_request *request, enum pvfs_op op, unsigned int halves,
		  void *const buffers[2], void (*step_done)(struct mirror_request *request))
{
	request->step_done = step_done;
	request->sent_ns = clock_now_ns();
	request->sent_tick = request->channel->tick;
	request->under_way = 1;
	for (unsigned int half = 0; half < 2; half++) {
		struct leg *leg = &request->legs[half];

		leg->channel = halves >> half & 1 ? request->channel->halves[half].channel : NULL;
		leg->is_under_way = leg->channel;
		/* Its drive may have left since the request began. */
		leg->status = halves >> half & 1 ? -ENODEV : 0;
		if (!leg->channel)
			continue;
		leg->request = request;
		leg->iov = (struct iovec){ buffers ? buffers[half] : NULL, request->length };
		leg->io.done = leg_done;
		leg->io.op = op;
		leg->io.offset = op == PVFS_OP_FLUSH ? 0 : request->offset;
		leg->io.length = op == PVFS_OP_FLUSH ? 0 : request->length;
		leg->io.iov = &leg->iov;
		leg->io.iov_count = buffers != NULL;
		request->under_way++;
		if (spdk_unlikely(op == PVFS_OP_DISCARD))
			leg->channel->member->discards++;
		member_channel_enter(leg->channel);
		layer_submit(leg->channel->device, &leg->io);
	}
	if (--request->under_way == 0)
		end_step(request);
}

/* NULL unless its one leg that is still under way is in a drive that was given up. */
static struct leg *hopeless_leg(struct mirror_request *request)
{
	struct leg *leg = &request->legs[request->legs[1].is_under_way];

	return request->under_way == 1 && leg->channel->member->fault ? leg : NULL;
}

void requests_leave_behind(struct mirror_channel *channel)
{
	struct mirror_request *request, *next;
	struct io_queue wholes = { 0 };

	TAILQ_FOREACH_SAFE(request, &channel->sent, link, next) {
		struct leg *leg = hopeless_leg(request);

		if (!leg)
			continue;

		struct leg *other = &request->legs[leg == request->legs];

		if (other->channel)
			member_channel_put(other->channel);
		TAILQ_REMOVE(&channel->sent, request, link);
		unlock_range(request);
		for (int i = 0; i < 2; i++)
			buffer_hand_over(&channel->buffers, &leg->channel->left_behind,
					 &request->buffers[i]);
		request->whole->internal.mirror.entry = request->entry;
		io_queue_add(&wholes, request->whole);
		request->whole = NULL;
	}
	start_waiting(channel);
	for (struct pvfs_io *whole; (whole = io_queue_take(&wholes));)
		layer_submit(whole->internal.mirror.entry, whole);
}

void requests_close(struct mirror_channel *channel)
{
	for (struct mirror_request *request = channel->free, *next; request; request = next) {
		next = request->next_free;
		free(request);
	}
	spdk_poller_unregister(&channel->blocked_poller);
}

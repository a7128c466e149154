/* SPDX-License-Identifier: BSD-3-Clause */
#include "channel.h"

#include "check.h"
#include "read.h"
#include "request.h"
#include "roles.h"
#include "spdk/likely.h"
#include "spdk/util.h"
#include "write.h"

/* The halves in which a request has waited too long, or none has ended for as long. */
static unsigned int overdue_halves(struct mirror_channel *channel)
{
	const struct mirror_request *request;
	unsigned int overdue = 0, silent = 0;

	TAILQ_FOREACH(request, &channel->sent, link) {
		for (unsigned int i = 0; i < 2; i++) {
			const struct leg *leg = &request->legs[i];

			if (leg->is_under_way && channel->tick - request->sent_tick >
							 member_patience(leg->channel->member))
				overdue |= 1U << i;
		}
	}
	for (unsigned int i = 0; i < 2; i++) {
		struct mirror_half *half = &channel->halves[i];

		if (half->channel && half->channel->under_way &&
		    half->channel->ended == half->ended)
			silent |= 1U << i;
		half->ended = half->channel ? half->channel->ended : 0;
	}
	for (unsigned int i = 0; i < 2; i++) {
		struct mirror_half *half = &channel->halves[i];

		half->silent_ticks =
			silent >> i & 1 ? half->silent_ticks + (silent != BOTH_HALVES) : 0;
		if (half->silent_ticks &&
		    half->silent_ticks > member_patience(half->channel->member))
			overdue |= 1U << i;
	}
	return overdue;
}

/* What holds up both is no fault of one drive's. The one that answers later gets its time anew. */
static void forgive(struct mirror_channel *channel)
{
	struct mirror_request *request;

	TAILQ_FOREACH(request, &channel->sent, link)
		request->sent_tick = channel->tick;
	channel->halves[0].silent_ticks = channel->halves[1].silent_ticks = 0;
}

static bool is_busy(const struct mirror_channel *channel)
{
	for (int half = 0; half < 2; half++) {
		if (channel->halves[half].channel && channel->halves[half].channel->under_way)
			return true;
	}
	return channel->was_used || !TAILQ_EMPTY(&channel->sent) || !TAILQ_EMPTY(&channel->blocked);
}

static int watch(void *argument)
{
	struct mirror_channel *channel = argument;
	struct mirror *mirror = channel->mirror;
	unsigned int overdue = (channel->tick++, overdue_halves(channel));
	const struct member_channel *hung = channel->halves[overdue >> 1].channel;

	if (overdue == BOTH_HALVES)
		forgive(channel);
	else if (overdue && hung)
		mirror_give_up(mirror, hung->member, MEMBER_IS_SILENT);
	requests_leave_behind(channel);

	/* Or we would never learn that it is quick again. */
	int slow = mirror->roles == ROLES_HEALTHY && channel->was_used ? mirror_slow_half(channel) :
									 -1;

	if (slow >= 0 && !channel->halves[slow].channel->under_way)
		member_channel_probe(channel->halves[slow].channel);
	if (!is_busy(channel))
		spdk_poller_unregister(&channel->watchdog);
	channel->was_used = false;
	return SPDK_POLLER_IDLE;
}

static inline void keep_watch(struct mirror_channel *channel)
{
	channel->was_used = true;
	if (spdk_unlikely(!channel->watchdog))
		channel->watchdog = SPDK_POLLER_REGISTER(watch, channel, MEMBER_TICK_US);
}

static void submit(struct layer_channel *entry, struct pvfs_io *io)
{
	struct mirror_channel *channel = SPDK_CONTAINEROF(entry, struct mirror_channel, layer);

	keep_watch(channel);
	if (io->op == PVFS_OP_READ)
		mirror_read(channel, io);
	else
		mirror_change(channel, io);
}

static void submit_for_pass(struct layer_channel *entry, struct pvfs_io *io)
{
	keep_watch(SPDK_CONTAINEROF(entry, struct mirror_channel, for_passes));
	mirror_pass_over(entry, io);
}

/* A drive that hangs could fill a guest's buffer at any later time, even after a reset. */
static bool never_hangs(const struct member *member)
{
	return member->device.medium == MEDIUM_MEMORY && !member->device.stacked;
}

static int follow_members(struct mirror_channel *channel)
{
	int rc = 0;

	channel->reads_in_place = true;
	for (unsigned int i = 0; i < 2; i++) {
		struct member *member = channel->mirror->members[i];
		struct mirror_half *half = &channel->halves[i];

		if (half->channel && half->channel->member != member) {
			member_channel_put(half->channel);
			*half = (struct mirror_half){ 0 };
		}
		if (member && !half->channel && !member->fault)
			half->channel = member_channel_get(member);
		if (member && !half->channel && !member->fault)
			rc = -ENOMEM;
		channel->reads_in_place &= !member || never_hangs(member);
	}
	return rc;
}

static void destroy_channel(void *mirror, void *context)
{
	struct mirror_channel *channel = context;

	for (int half = 0; half < 2; half++) {
		if (channel->halves[half].channel)
			member_channel_put(channel->halves[half].channel);
	}
	spdk_poller_unregister(&channel->watchdog);
	requests_close(channel);
	buffer_share_close(&channel->buffers);
}

static void close_guests_entry(struct layer_channel *entry)
{
	spdk_put_io_channel(
		spdk_io_channel_from_ctx(SPDK_CONTAINEROF(entry, struct mirror_channel, layer)));
}

static void close_passes_entry(struct layer_channel *entry)
{
	close_guests_entry(&SPDK_CONTAINEROF(entry, struct mirror_channel, for_passes)->layer);
}

/* A drive that gives this thread no queue must not keep it from the other. */
static bool give_up_unreachable(struct mirror_channel *channel)
{
	for (unsigned int half = 0; half < 2; half++) {
		struct member *member = channel->mirror->members[half];

		if (member && !channel->halves[half].channel &&
		    !(mirror_give_up(channel->mirror, member, "it gives no queue") &&
		      member->fault))
			return false;
	}
	return true;
}

static int create_channel(void *mirror, void *context)
{
	struct mirror_channel *channel = context;

	*channel = (struct mirror_channel){
		.layer = { .submit = submit, .close = close_guests_entry },
		.for_mending.submit = mirror_mend,
		.for_passes = { .submit = submit_for_pass, .close = close_passes_entry },
		.mirror = mirror,
	};
	TAILQ_INIT(&channel->waiting);
	TAILQ_INIT(&channel->blocked);
	TAILQ_INIT(&channel->sent);
	if (buffer_share_open(&channel->buffers) == 0 &&
	    (follow_members(channel) == 0 || give_up_unreachable(channel)))
		return 0;
	destroy_channel(mirror, channel);
	return -ENOMEM;
}

static struct mirror_channel *channel_get(struct mirror *mirror)
{
	struct spdk_io_channel *handle = spdk_get_io_channel(mirror);

	return handle ? spdk_io_channel_get_ctx(handle) : NULL;
}

static struct layer_channel *open_for_guests(struct layer *layer)
{
	struct mirror_channel *channel = channel_get(SPDK_CONTAINEROF(layer, struct mirror, layer));

	return channel ? &channel->layer : NULL;
}

static struct layer_channel *open_for_passes(struct layer *layer)
{
	struct mirror_channel *channel =
		channel_get(SPDK_CONTAINEROF(layer, struct mirror, for_passes));

	return channel ? &channel->for_passes : NULL;
}

void channels_register(struct mirror *mirror, uint32_t block_size)
{
	mirror->layer = (struct layer){ open_for_guests, block_size, PVFS_OP_WRITE };
	mirror->for_passes = (struct layer){ open_for_passes, MIRROR_BLOCK_BYTES, PVFS_OP_WRITE };
	spdk_io_device_register(mirror, create_channel, destroy_channel,
				sizeof(struct mirror_channel), "pvfs_mirror");
}

static void channels_gone(void *mirror)
{
	waiter_done(&((struct mirror *)mirror)->unregistered, 0);
}

void channels_unregister(struct mirror *mirror)
{
	spdk_io_device_unregister(mirror, channels_gone);
	waiter_wait(&mirror->unregistered);
}

static struct mirror_channel *channel_at(struct spdk_io_channel_iter *iterator)
{
	return spdk_io_channel_get_ctx(spdk_io_channel_iter_get_channel(iterator));
}

static void all_visited(struct spdk_io_channel_iter *iterator, int status)
{
	waiter_done(spdk_io_channel_iter_get_ctx(iterator), status);
}

static int visit_channels(struct mirror *mirror, spdk_channel_msg call)
{
	struct waiter ended = { 0 };

	spdk_for_each_channel(mirror, call, &ended, all_visited);
	return waiter_wait(&ended);
}

static void follow_members_here(struct spdk_io_channel_iter *iterator)
{
	int rc = follow_members(channel_at(iterator));

	requests_leave_behind(channel_at(iterator));
	spdk_for_each_channel_continue(iterator, rc);
}

int channels_follow_members(struct mirror *mirror)
{
	return visit_channels(mirror, follow_members_here);
}

static void mark_writes_here(struct spdk_io_channel_iter *iterator)
{
	struct mirror_channel *channel = channel_at(iterator);
	const struct mirror_request *request;

	TAILQ_FOREACH(request, &channel->sent, link) {
		if (request->kind->marks)
			mirror_mark(channel->mirror, region_of(channel->mirror, request->offset));
	}
	spdk_for_each_channel_continue(iterator, 0);
}

void channels_mark_writes(struct mirror *mirror)
{
	visit_channels(mirror, mark_writes_here);
}

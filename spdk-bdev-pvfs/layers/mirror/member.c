/* SPDX-License-Identifier: BSD-3-Clause */
#include "member.h"

#include "layers/device/controller.h"
#include "spdk/env.h"
#include "spdk/util.h"
#include "support/bdev_module.h"
#include "support/clock.h"
#include "support/own_rpc.h"

const char member_is_detached[] = "it has been detached";
atomic_uint members_closing;

struct member_call {
	struct pvfs_io io;
	struct iovec page;
	struct member_channel *channel;
	struct waiter woken;
	int status;
	bool has_ended, is_forgotten;
};

static int create_channel(void *io_device, void *context)
{
	struct member *member = io_device;
	struct member_channel *channel = context;

	*channel = (struct member_channel){ .member = member };
	if (buffer_share_open(&channel->left_behind))
		return -ENOMEM;
	channel->device = member->device.layer.open_channel(&member->device.layer);
	if (!channel->device)
		buffer_share_close(&channel->left_behind);
	return channel->device ? 0 : -ENOMEM;
}

static void destroy_channel(void *io_device, void *context)
{
	struct member_channel *channel = context;

	channel->device->close(channel->device);
	buffer_share_close(&channel->left_behind);
	spdk_dma_free(channel->probe_page);
}

/* However many use it, we hold one of SPDK's references. */
struct member_channel *member_channel_get(struct member *member)
{
	struct spdk_io_channel *handle = spdk_get_io_channel(member);
	struct member_channel *channel = handle ? spdk_io_channel_get_ctx(handle) : NULL;

	if (!channel)
		return NULL;
	if (channel->is_held)
		spdk_put_io_channel(handle);
	channel->is_held = true;
	channel->users++;
	return channel;
}

void member_channel_close_if_unused(struct member_channel *channel)
{
	const struct member *member = channel->member;

	if (channel->is_held && !channel->users && !channel->under_way &&
	    (!member->fault || member->is_stopped)) {
		channel->is_held = false;
		spdk_put_io_channel(spdk_io_channel_from_ctx(channel));
	}
}

static void probe_done(struct pvfs_io *io, int status)
{
	struct member_channel *channel = SPDK_CONTAINEROF(io, struct member_channel, probe);

	member_channel_note_read(channel, clock_now_ns() - channel->probe_sent_ns);
	channel->probe_sent_ns = 0;
	member_channel_leave(channel);
}

void member_channel_probe(struct member_channel *channel)
{
	if (!channel->probe_page)
		channel->probe_page = spdk_dma_malloc(MEMBER_PAGE_BYTES, MEMBER_PAGE_BYTES, NULL);
	if (!channel->probe_page || channel->probe_sent_ns)
		return;
	channel->probe_sent_ns = clock_now_ns();
	channel->probe_iov = (struct iovec){ channel->probe_page, MEMBER_PAGE_BYTES };
	channel->probe = (struct pvfs_io){ .done = probe_done,
					   .op = PVFS_OP_READ,
					   .length = MEMBER_PAGE_BYTES,
					   .iov = &channel->probe_iov,
					   .iov_count = 1 };
	member_channel_enter(channel);
	layer_submit(channel->device, &channel->probe);
}

void member_call_forget(struct member_call *call)
{
	if (!call)
		return;
	call->is_forgotten = true;
	if (call->has_ended) {
		spdk_dma_free(call->page.iov_base);
		free(call);
	}
}

static void call_done(struct pvfs_io *io, int status)
{
	struct member_call *call = SPDK_CONTAINEROF(io, struct member_call, io);

	if (!status && io->op == PVFS_OP_WRITE) {
		*io = (struct pvfs_io){ .done = call_done, .op = PVFS_OP_FLUSH };
		layer_submit(call->channel->device, io);
		return;
	}
	member_channel_leave(call->channel);
	call->status = status == -ETIMEDOUT ? -EIO : status;
	call->has_ended = true;
	if (call->is_forgotten)
		member_call_forget(call);
	else
		waiter_done(&call->woken, 0);
}

struct member_call *member_call(struct member *member, enum pvfs_op op, uint64_t offset,
				const void *page)
{
	struct member_call *call = malloc(sizeof(*call));
	void *buffer = call ? spdk_dma_zmalloc(MEMBER_PAGE_BYTES, MEMBER_PAGE_BYTES, NULL) : NULL;

	if (!buffer) {
		free(call);
		return NULL;
	}
	if (page)
		memcpy(buffer, page, MEMBER_PAGE_BYTES);
	*call = (struct member_call){ .io = { .done = call_done,
					      .op = op,
					      .offset = offset,
					      .length = op == PVFS_OP_FLUSH ? 0 : MEMBER_PAGE_BYTES,
					      .iov = &call->page,
					      .iov_count = op != PVFS_OP_FLUSH },
				      .page = { buffer, MEMBER_PAGE_BYTES },
				      .channel = member->own };
	member_channel_enter(call->channel);
	layer_submit(call->channel->device, &call->io);
	return call;
}

/* Ticks are counted, since time also passes while this whole program stands still. */
int member_call_wait(struct member_call *call, unsigned int ticks, void *page)
{
	if (!call)
		return -ENOMEM;
	for (; !call->has_ended && ticks; ticks--)
		waiter_wait_for(&call->woken, MEMBER_TICK_US);
	if (call->has_ended && page)
		memcpy(page, call->page.iov_base, MEMBER_PAGE_BYTES);
	return call->has_ended ? call->status : -ETIMEDOUT;
}

static void on_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *context)
{
	struct member *member = context;

	if (type == SPDK_BDEV_EVENT_REMOVE && member->on_removal)
		member->on_removal(member->context, member);
}

/* Asking a drive for a queue while it resets would stop the reactor. */
static int check_not_resetting(const char *name, struct pvfs_error *error)
{
	struct spdk_bdev *bdev = spdk_bdev_get_by_name(name);
	struct medium medium;

	if (!bdev || !own_rpc_socket || medium_find(bdev, &medium, error) || !medium.pci.present ||
	    controller_is_enabled(medium.name))
		return 0;
	return pvfs_fail(error, -EAGAIN, "the drive of bdev '%s' is being reset", name);
}

static void free_member(struct member *member)
{
	free(member->name);
	free(member);
}

struct member *member_open(const char *bdev, bool is_suspect, struct pvfs_error *error)
{
	if (is_suspect && check_not_resetting(bdev, error))
		return NULL;

	struct member *member = calloc(1, sizeof(*member));
	struct device_options options = { .bdev_name = bdev,
					  .claimant = &pvfs_module,
					  .on_event = on_event,
					  .event_context = member };

	if (member)
		member->name = strdup(bdev);
	if (!member || !member->name) {
		free(member);
		pvfs_fail(error, -ENOMEM, "out of memory");
		return NULL;
	}
	if (device_open(&member->device, &options, error)) {
		free_member(member);
		return NULL;
	}
	member->disk_sequence = device_disk_sequence(&member->device);
	spdk_io_device_register(member, create_channel, destroy_channel,
				sizeof(struct member_channel), "pvfs_member");
	member->own = member_channel_get(member);
	if (member->own)
		return member;
	member_close(member);
	pvfs_fail(error, -ENOMEM, "cannot get a channel to bdev '%s'", bdev);
	return NULL;
}

static void close_channel(struct spdk_io_channel_iter *iterator)
{
	member_channel_close_if_unused(
		spdk_io_channel_get_ctx(spdk_io_channel_iter_get_channel(iterator)));
	spdk_for_each_channel_continue(iterator, 0);
}

static void step_done(void *member)
{
	waiter_done(&((struct member *)member)->step, 0);
}

static void channels_visited(struct spdk_io_channel_iter *iterator, int status)
{
	step_done(spdk_io_channel_iter_get_ctx(iterator));
}

static bool answers(struct member *member)
{
	struct member_call *call = member_call(member, PVFS_OP_READ, 0, NULL);
	int rc = member_call_wait(call, MEMBER_PATIENCE_TICKS, NULL);

	member_call_forget(call);
	return rc == 0;
}

static void close_in_time(void *argument)
{
	struct member *member = argument;

	/* That ends its requests. And a reactor would wait for a hung drive to take back a queue.
	 */
	if (member->fault && member->device.pci.present && !member->device.removed &&
	    (member->fault != member_is_detached || !answers(member)))
		controller_reset(member->device.medium_name);
	member->is_stopped = true;
	if (member->own)
		member_channel_put(member->own);
	spdk_for_each_channel(member, close_channel, member, channels_visited);
	waiter_wait(&member->step);
	spdk_io_device_unregister(member, step_done);
	waiter_wait(&member->step);
	device_close(&member->device);
	if (member->closer)
		waiter_done(member->closer, 0);
	else
		members_closing--;
	free_member(member);
}

void member_close(struct member *member)
{
	struct waiter closed = { 0 };

	member->on_removal = NULL;
	member->closer = member->fault ? NULL : &closed;
	members_closing += !member->closer;
	while (fiber_start(close_in_time, member))
		fiber_sleep(MEMBER_TICK_US);
	if (member->closer)
		waiter_wait(&closed);
}

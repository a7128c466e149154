// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * Giving handles and nodes back to the server. Nobody waits for that, so sent alone it would need
 * an interrupt or a task switch. It goes with the next call instead, whose caller polls for both.
 * A worker sends what finds no such ride.
 */
#include "ring/poll.h"
#include "share.h"

#define FORGETS_IN_BATCH 64
#define RIDE_JIFFIES DIV_ROUND_UP(HZ, 100)

static void start_timer(struct pvfs_share *share)
{
	if (!timer_pending(&share->errands_timer))
		mod_timer(&share->errands_timer, jiffies + RIDE_JIFFIES);
}

static void close_batch(struct pvfs_share *share)
{
	if (share->forgets)
		list_add_tail(&share->forgets->request.link, &share->errands);
	share->forgets = NULL;
}

void pvfs_errands_post(struct pvfs_share *share)
{
	struct pvfs_call *call, *next;
	LIST_HEAD(errands);
	unsigned long flags;

	spin_lock_irqsave(&share->errands_lock, flags);
	list_splice_init(&share->errands, &errands);
	share->errands_overdue = false;
	spin_unlock_irqrestore(&share->errands_lock, flags);
	list_for_each_entry_safe(call, next, &errands, request.link)
		pvfs_call_post(call);
}

static void post_overdue(struct work_struct *work)
{
	pvfs_errands_post(container_of(work, struct pvfs_share, errands_work));
	pvfs_poll_in_place();
}

static void on_timer(struct timer_list *timer)
{
	struct pvfs_share *share = container_of(timer, struct pvfs_share, errands_timer);
	unsigned long flags;

	spin_lock_irqsave(&share->errands_lock, flags);
	close_batch(share);
	if (share->errands_overdue) {
		queue_work(pvfs_workqueue, &share->errands_work);
	} else if (!list_empty(&share->errands)) {
		share->errands_overdue = true;
		start_timer(share);
	}
	spin_unlock_irqrestore(&share->errands_lock, flags);
}

/* Memory reclaim calls this. If it finds no memory, the server keeps the node until the umount. */
void pvfs_forget(struct pvfs_share *share, u64 node, u64 lookups)
{
	const size_t one = sizeof(struct fuse_forget_one);
	struct fuse_batch_forget_in *in;
	unsigned long flags;

	spin_lock_irqsave(&share->errands_lock, flags);
	if (!share->forgets)
		share->forgets = pvfs_call_alloc(share, FUSE_BATCH_FORGET, 0,
						 sizeof(*in) + FORGETS_IN_BATCH * one, 0, 0,
						 GFP_ATOMIC | __GFP_NOWARN);
	if (!share->forgets) {
		spin_unlock_irqrestore(&share->errands_lock, flags);
		return;
	}
	in = share->forgets->in;
	((struct fuse_forget_one *)(in + 1))[in->count++] =
		(struct fuse_forget_one){ node, lookups };
	share->forgets->in_size = sizeof(*in) + in->count * one;
	if (in->count == FORGETS_IN_BATCH)
		close_batch(share);
	start_timer(share);
	spin_unlock_irqrestore(&share->errands_lock, flags);
}

void pvfs_hasten_forgets(struct pvfs_share *share)
{
	unsigned long flags;

	spin_lock_irqsave(&share->errands_lock, flags);
	close_batch(share);
	spin_unlock_irqrestore(&share->errands_lock, flags);
}

struct pvfs_handle *pvfs_handle_alloc(struct pvfs_share *share, bool is_directory)
{
	struct pvfs_handle *handle __free(kfree) = kzalloc(sizeof(*handle), GFP_NOFS);

	if (!handle)
		return NULL;
	refcount_set(&handle->references, 1);
	INIT_LIST_HEAD(&handle->link);
	handle->release = pvfs_call_alloc(share, is_directory ? FUSE_RELEASEDIR : FUSE_RELEASE, 0,
					  sizeof(struct fuse_release_in), 0, 0, GFP_NOFS);
	return handle->release ? no_free_ptr(handle) : NULL;
}

void pvfs_handle_opened(struct pvfs_handle *handle, u64 node, const struct fuse_open_out *out)
{
	handle->id = out->fh;
	handle->flags = out->open_flags;
	handle->release->header.nodeid = node;
	((struct fuse_release_in *)handle->release->in)->fh = out->fh;
}

void pvfs_handle_put(struct pvfs_handle *handle)
{
	struct pvfs_call *release = handle->release;
	struct pvfs_share *share = release->share;
	unsigned long flags;

	if (!refcount_dec_and_test(&handle->references))
		return;
	kfree(handle);
	if (!release->header.nodeid) {
		pvfs_call_put(release);
		return;
	}
	spin_lock_irqsave(&share->errands_lock, flags);
	list_add_tail(&release->request.link, &share->errands);
	start_timer(share);
	spin_unlock_irqrestore(&share->errands_lock, flags);
}

static void disown_handle(struct pvfs_call *call, u64 node, const struct fuse_open_out *out)
{
	struct pvfs_handle *handle __free(pvfs_handle) =
		pvfs_handle_alloc(call->share, call->header.opcode == FUSE_OPENDIR);

	if (handle)
		pvfs_handle_opened(handle, node, out);
}

void pvfs_disown_reply(struct pvfs_call *call)
{
	const struct fuse_entry_out *entry = call->out;

	switch (call->header.opcode) {
	case FUSE_OPEN:
	case FUSE_OPENDIR:
		disown_handle(call, call->header.nodeid, call->out);
		break;
	case FUSE_READDIRPLUS:
		pvfs_disown_listing(call);
		break;
	case FUSE_CREATE:
	case FUSE_TMPFILE:
		disown_handle(call, entry->nodeid, (const void *)(entry + 1));
		fallthrough;
	case FUSE_LOOKUP:
	case FUSE_MKNOD:
	case FUSE_MKDIR:
	case FUSE_SYMLINK:
	case FUSE_LINK:
		if (entry->nodeid)
			pvfs_forget(call->share, entry->nodeid, 1);
	}
}

void pvfs_errands_init(struct pvfs_share *share)
{
	spin_lock_init(&share->errands_lock);
	INIT_LIST_HEAD(&share->errands);
	timer_setup(&share->errands_timer, on_timer, 0);
	INIT_WORK(&share->errands_work, post_overdue);
}

void pvfs_errands_destroy(struct pvfs_share *share)
{
	struct pvfs_call *call, *next;

	timer_shutdown_sync(&share->errands_timer);
	cancel_work_sync(&share->errands_work);
	close_batch(share);
	list_for_each_entry_safe(call, next, &share->errands, request.link)
		pvfs_call_put(call);
}

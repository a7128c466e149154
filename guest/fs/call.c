// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* From calls to virtio-fs requests, and back. */
#include <linux/cred.h>
#include <linux/hash.h>
#include <linux/mm.h>
#include <linux/wait_bit.h>

#include "ring/poll.h"
#include "share.h"

/* Higher numbers are the kernel's own. */
#define HIGHEST_ERRNO 511

enum { POLLED, SLEPT_ON, ABANDONED, DONE };

struct pvfs_call *pvfs_call_alloc(struct pvfs_share *share, u32 opcode, u64 node, size_t in_size,
				  size_t out_size, unsigned int page_room, gfp_t gfp)
{
	size_t reply_at = sizeof(struct pvfs_call) + ALIGN(in_size, 8);
	size_t pages_at = reply_at + sizeof(struct fuse_out_header) + ALIGN(out_size, 8);
	struct pvfs_call *call = kzalloc(pages_at + page_room * sizeof(struct bio_vec), gfp);

	static_assert(offsetofend(struct pvfs_call, header) == sizeof(struct pvfs_call));
	if (!call)
		return NULL;
	call->share = share;
	refcount_set(&call->references, 1);
	call->in = call + 1;
	call->in_size = in_size;
	call->reply = (void *)call + reply_at;
	call->out = call->reply + 1;
	call->out_size = out_size;
	call->pages = (void *)call + pages_at;
	call->page_room = page_room;
	call->header.opcode = opcode;
	call->header.nodeid = node;
	call->header.uid = from_kuid(&init_user_ns, current_fsuid());
	call->header.gid = from_kgid(&init_user_ns, current_fsgid());
	call->header.pid = current->pid;
	return call;
}

void pvfs_call_put(struct pvfs_call *call)
{
	if (!refcount_dec_and_test(&call->references))
		return;
	for (unsigned int i = 0; call->hold != PVFS_HOLD_NONE && i < call->page_count; i++) {
		if (call->hold == PVFS_HOLD_PIN)
			unpin_user_pages_dirty_lock(&call->pages[i].bv_page, 1,
						    call->header.opcode == FUSE_READ);
		else
			put_page(call->pages[i].bv_page);
	}
	if (call->holds_handle)
		pvfs_handle_put(call->handle);
	kfree(call);
}

/* These have no reply, and go on the high-priority queue. */
static bool is_notice(const struct pvfs_call *call)
{
	return call->header.opcode == FUSE_BATCH_FORGET || call->header.opcode == FUSE_INTERRUPT;
}

static int add(struct pvfs_queue *queue, struct pvfs_request *request)
{
	struct pvfs_call *call = container_of(request, struct pvfs_call, request);
	struct scatterlist in, out, *parts[3] = { &in, &out, queue->scratch };
	unsigned int count = call->page_count, readable = 1;

	sg_init_one(&in, &call->header, sizeof(call->header) + call->in_size);
	sg_init_one(&out, call->reply, sizeof(*call->reply) + call->out_size);
	for (unsigned int i = 0; i < count; i++) {
		const struct bio_vec *page = &call->pages[i];

		sg_unmark_end(&queue->scratch[i]);
		sg_set_page(&queue->scratch[i], page->bv_page, page->bv_len, page->bv_offset);
	}
	if (count)
		sg_mark_end(&queue->scratch[count - 1]);
	if (count && call->header.opcode == FUSE_WRITE) {
		swap(parts[1], parts[2]);
		readable++;
	}
	return virtqueue_add_sgs(queue->vq, parts, readable,
				 is_notice(call) ? 0 : 2 + !!count - readable, request, GFP_ATOMIC);
}

static bool advance(struct pvfs_request *request)
{
	return false;
}

static int judge_reply(const struct pvfs_call *call)
{
	const struct fuse_out_header *reply = call->reply;
	u32 size = reply->len - sizeof(*reply);

	if (call->request.err)
		return -ENOTCONN;
	if (reply->unique != call->header.unique || reply->error > 0 ||
	    reply->error < -HIGHEST_ERRNO)
		return -EIO;
	if (reply->error)
		return reply->error;

	switch (call->header.opcode) {
	case FUSE_READ:
		return size <= call->data_size ? size : -EIO;
	case FUSE_WRITE:
		if (((struct fuse_write_out *)call->out)->size > call->data_size)
			return -EIO;
		break;
	case FUSE_READDIR:
	case FUSE_READDIRPLUS:
	case FUSE_READLINK:
	case FUSE_GETXATTR:
	case FUSE_LISTXATTR:
	case PVFS_READ_EVENTS:
		return size <= call->out_size ? size : -EIO;
	}
	return size == call->out_size ? size : -EIO;
}

static atomic_t *strays_of(const struct pvfs_call *call, u64 node)
{
	return &call->share->strays[hash_64(node, PVFS_STRAY_BITS)];
}

static bool follows_stray(const struct pvfs_call *call)
{
	return atomic_read(strays_of(call, call->header.nodeid)) ||
	       (call->other_node && atomic_read(strays_of(call, call->other_node)));
}

static void count_stray(const struct pvfs_call *call, int change)
{
	const u64 changing = BIT_ULL(FUSE_WRITE) | BIT_ULL(FUSE_SETATTR) | BIT_ULL(FUSE_FALLOCATE) |
			     BIT_ULL(FUSE_COPY_FILE_RANGE) | BIT_ULL(FUSE_CREATE) |
			     BIT_ULL(FUSE_MKNOD) | BIT_ULL(FUSE_MKDIR) | BIT_ULL(FUSE_SYMLINK) |
			     BIT_ULL(FUSE_LINK) | BIT_ULL(FUSE_UNLINK) | BIT_ULL(FUSE_RMDIR) |
			     BIT_ULL(FUSE_RENAME) | BIT_ULL(FUSE_RENAME2) | BIT_ULL(FUSE_SETXATTR) |
			     BIT_ULL(FUSE_REMOVEXATTR) | BIT_ULL(FUSE_SETLK) | BIT_ULL(FUSE_FLUSH);

	if (call->header.opcode >= BITS_PER_TYPE(changing) ||
	    !(changing & BIT_ULL(call->header.opcode)))
		return;
	atomic_add(change, strays_of(call, call->header.nodeid));
	if (call->other_node)
		atomic_add(change, strays_of(call, call->other_node));
	smp_mb__after_atomic(); /* wake_up_var() looks for sleepers without a lock */
	wake_up_var(call->share->strays);
}

static void bury(struct work_struct *work)
{
	struct pvfs_call *call = container_of(work, struct pvfs_call, work);

	if (call->result >= 0)
		pvfs_disown_reply(call);
	count_stray(call, -1);
	pvfs_call_put(call);
}

static void finish(struct pvfs_request *request)
{
	struct pvfs_call *call = container_of(request, struct pvfs_call, request);

	call->result = judge_reply(call);
	if (call->end) {
		call->end(call);
		return;
	}
	/* A waiter may free the call at once. wake_up_var() uses only its address. */
	switch (atomic_xchg(&call->state, DONE)) {
	case SLEPT_ON:
		wake_up_var(call);
		break;
	case ABANDONED:
		INIT_WORK(&call->work, bury);
		queue_work(pvfs_workqueue, &call->work);
	}
}

const struct pvfs_queue_ops pvfs_share_queue_ops = { .add = add,
						     .advance = advance,
						     .finish = finish };

static void submit(struct pvfs_call *call)
{
	struct pvfs_device *device = &call->share->device;

	/* The protocol keeps odd numbers for interruptions. */
	call->header.unique = atomic64_add_return(2, &call->share->clock);
	call->header.len = sizeof(call->header) + call->in_size +
			   (call->header.opcode == FUSE_WRITE ? call->data_size : 0);
	guard(preempt)();
	pvfs_submit(is_notice(call) ? device->queues : pvfs_this_vcpus_queue(device),
		    &call->request);
}

static void hold_handle(struct pvfs_call *call)
{
	if (!call->handle || call->holds_handle)
		return;
	refcount_inc(&call->handle->references);
	call->holds_handle = true;
}

static bool is_done(const struct pvfs_call *call)
{
	return atomic_read_acquire(&call->state) == DONE;
}

static int sleep_on(struct pvfs_call *call)
{
	if (atomic_cmpxchg(&call->state, POLLED, SLEPT_ON) == POLLED &&
	    (pvfs_is_dying() || wait_var_event_killable(call, is_done(call))) &&
	    !wait_var_event_timeout(call, is_done(call), PVFS_GRACE_JIFFIES)) {
		hold_handle(call);
		refcount_inc(&call->references);
		count_stray(call, 1);
		if (atomic_cmpxchg(&call->state, SLEPT_ON, ABANDONED) == SLEPT_ON)
			return -EINTR;
		count_stray(call, -1);
		refcount_dec(&call->references);
	}
	return is_done(call) ? call->result : -EIO;
}

int pvfs_call_run(struct pvfs_call *call)
{
	struct pvfs_share *share = call->share;

	if (follows_stray(call) &&
	    (pvfs_is_dying() || wait_var_event_killable(share->strays, !follows_stray(call))))
		return -EINTR;
	if (!list_empty(&share->errands))
		pvfs_errands_post(share);
	submit(call);
	pvfs_poll_in_place();
	return is_done(call) ? call->result : sleep_on(call);
}

void pvfs_call_start(struct pvfs_call *call, void (*end)(struct pvfs_call *call))
{
	wait_var_event(call->share->strays, !follows_stray(call));
	hold_handle(call);
	call->end = end;
	submit(call);
}

void pvfs_call_post(struct pvfs_call *call)
{
	call->end = pvfs_call_put;
	submit(call);
}

// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
#include "queue.h"

#include <linux/cpu.h>
#include <linux/percpu.h>
#include <linux/sched.h>
#include <linux/smp.h>
#include <linux/virtio_config.h>

/*
 * A submitter collects answers only once so many wait. Finishing a direct write wakes a worker
 * thread, and doing that for each one costs two task switches apiece.
 */
#define COLLECT_BATCH 8

bool pvfs_watch_set_cover(struct pvfs_watch *watch, enum pvfs_cover cover)
{
	struct pvfs_queue *queue = watch->queue;
	enum pvfs_cover old = watch->cover;

	lockdep_assert_held(&queue->lock);
	if (cover == old)
		return false;
	WRITE_ONCE(watch->cover, cover);

	if (old == PVFS_COVER_INTERRUPT && --queue->armed == 0)
		virtqueue_disable_cb(queue->vq);
	if (cover == PVFS_COVER_INTERRUPT && queue->armed++ == 0)
		return !virtqueue_enable_cb(queue->vq);
	return false;
}

/* Takes a request off the books, and puts it on the list of those to finish. */
static void retire(struct pvfs_queue *queue, struct pvfs_request *request, int err,
		   struct list_head *done)
{
	struct pvfs_watch *watch = request->watch;

	request->err = err;
	if (request->generation != watch->generation)
		WRITE_ONCE(watch->others, watch->others - 1);
	WRITE_ONCE(watch->pending, watch->pending - 1);
	WRITE_ONCE(queue->pending, queue->pending - 1);
	if (!watch->pending)
		pvfs_watch_set_cover(watch, PVFS_UNCOVERED);
	list_add_tail(&request->link, done);
}

void pvfs_finish(struct list_head *done)
{
	struct pvfs_request *request, *next;

	list_for_each_entry_safe(request, next, done, link) {
		struct pvfs_queue *queue = request->watch->queue;
		bool is_queues_last = &next->link == done || next->watch != request->watch;

		queue->ops->finish(request);
		if (is_queues_last && wq_has_sleeper(&queue->room))
			wake_up(&queue->room);
	}
	INIT_LIST_HEAD(done);
}

/*
 * Moves the backlog to the ring, as far as it fits. A request that finds no descriptors or memory
 * is tried again at the next look; the ring is large enough for any one request.
 */
static void fill_ring(struct pvfs_queue *queue, struct list_head *done)
{
	bool added = false;

	/* Adding to a full ring would kick, whatever the device has asked for. */
	while (!list_empty(&queue->backlog) && queue->vq->num_free) {
		struct pvfs_request *request =
			list_first_entry(&queue->backlog, struct pvfs_request, link);
		int err = queue->ops->add(queue, request);

		if (err == -ENOSPC || err == -ENOMEM)
			break;
		list_del(&request->link);
		if (err)
			retire(queue, request, err, done);
		added |= !err;
	}

	/* pvfsd never asks for this while it polls. */
	if (added && virtqueue_kick_prepare(queue->vq)) {
		queue->counters[PVFS_KICKS]++;
		virtqueue_notify(queue->vq);
	}
}

static unsigned int collect(struct pvfs_queue *queue, struct list_head *done)
{
	struct pvfs_request *request;
	unsigned int count = 0, length;

	while ((request = virtqueue_get_buf(queue->vq, &length))) {
		count++;
		if (queue->ops->advance(request))
			list_add(&request->link, &queue->backlog);
		else
			retire(queue, request, 0, done);
	}
	/* Release: who sees this index sees that those requests are no longer pending. */
	smp_store_release(&queue->reaped, queue->reaped + count);
	return count;
}

static u16 answers_waiting(const struct pvfs_queue *queue, const struct vring *vring)
{
	return le16_to_cpu((__force __le16)READ_ONCE(vring->used->idx)) - READ_ONCE(queue->reaped);
}

/*
 * A look without the lock, so that polling writes to no shared line. Interrupts are off, and
 * pvfs_queue_forget() waits for that to end on every vCPU before the ring can go.
 */
static bool has_work(const struct pvfs_queue *queue)
{
	const struct vring *vring = READ_ONCE(queue->vring);

	return vring && (answers_waiting(queue, vring) || !list_empty(&queue->backlog));
}

struct pvfs_marker pvfs_queue_marker(const struct pvfs_watch *watch)
{
	const struct pvfs_queue *queue = watch->queue;
	const struct vring *vring = READ_ONCE(queue->vring);
	u16 reaped = smp_load_acquire(&queue->reaped);

	/* Another vCPU may just have finished our last request: see collect(). */
	return (struct pvfs_marker){ vring && READ_ONCE(watch->pending) ? &vring->used->idx : NULL,
				     reaped };
}

unsigned int pvfs_queue_collect(struct pvfs_queue *queue, struct list_head *done)
{
	unsigned int count = 0;

	lockdep_assert_irqs_disabled();
	if (!has_work(queue))
		return 0;

	spin_lock(&queue->lock);
	if (queue->vq) {
		count = collect(queue, done);
		fill_ring(queue, done);
	}
	spin_unlock(&queue->lock);
	return count;
}

unsigned int pvfs_queue_reap(struct pvfs_queue *queue)
{
	LIST_HEAD(done);
	unsigned int count = pvfs_queue_collect(queue, &done);

	pvfs_finish(&done);
	return count;
}

void pvfs_queue_add(struct pvfs_watch *watch, struct pvfs_request *request, struct list_head *done)
{
	struct pvfs_queue *queue = watch->queue;

	request->watch = watch;
	spin_lock(&queue->lock);
	if (!queue->vq) {
		spin_unlock(&queue->lock);
		request->err = -ENODEV;
		list_add_tail(&request->link, done);
		return;
	}
	if (answers_waiting(queue, queue->vring) >= COLLECT_BATCH)
		collect(queue, done);

	if (watch->owner != current) {
		WRITE_ONCE(watch->owner, current);
		WRITE_ONCE(watch->others, watch->pending);
		watch->generation++;
	}
	request->generation = watch->generation;
	WRITE_ONCE(watch->pending, watch->pending + 1);
	WRITE_ONCE(queue->pending, queue->pending + 1);

	list_add_tail(&request->link, &queue->backlog);
	fill_ring(queue, done);
	spin_unlock(&queue->lock);
}

void pvfs_queue_interrupt(struct pvfs_queue *queue)
{
	unsigned long flags;

	/* Interrupts are on here if the kernel runs handlers in threads. */
	local_irq_save(flags);
	queue->counters[PVFS_INTERRUPTS]++;
	pvfs_queue_reap(queue);
	local_irq_restore(flags);
}

void pvfs_queue_set_depth(struct pvfs_queue *queue, unsigned int depth)
{
	WRITE_ONCE(queue->depth, depth);
	wake_up(&queue->room);
}

void pvfs_queue_start(struct pvfs_queue *queue, struct virtqueue *vq)
{
	spin_lock_irq(&queue->lock);
	queue->vq = vq;
	queue->reaped = 0;
	WRITE_ONCE(queue->vring, virtqueue_get_vring(vq));
	spin_unlock_irq(&queue->lock);
	pvfs_queue_set_depth(queue, virtqueue_get_vring_size(vq));
}

static void forget_watch(void *argument)
{
	struct pvfs_queue *queue = argument;

	list_del_init(&this_cpu_ptr(queue->watches)->link);
}

void pvfs_queue_stop(struct pvfs_queue *queue)
{
	struct pvfs_request *request, *next;
	LIST_HEAD(failed);

	spin_lock_irq(&queue->lock);
	while ((request = virtqueue_detach_unused_buf(queue->vq)))
		retire(queue, request, -ENODEV, &failed);
	list_for_each_entry_safe(request, next, &queue->backlog, link)
		retire(queue, request, -ENODEV, &failed);
	INIT_LIST_HEAD(&queue->backlog);
	queue->vq = NULL;
	WRITE_ONCE(queue->vring, NULL);
	spin_unlock(&queue->lock);

	pvfs_finish(&failed);
	local_irq_enable();
}

void pvfs_queue_forget(struct pvfs_queue *queue)
{
	/* A watch without requests is never listed again, and an offline vCPU lists none. */
	cpus_read_lock();
	on_each_cpu(forget_watch, queue, true);
	cpus_read_unlock();
}

int pvfs_queue_init(struct pvfs_queue *queue, const struct pvfs_queue_ops *ops)
{
	int cpu;

	queue->watches = alloc_percpu(struct pvfs_watch);
	if (!queue->watches)
		return -ENOMEM;
	for_each_possible_cpu(cpu) {
		struct pvfs_watch *watch = per_cpu_ptr(queue->watches, cpu);

		watch->queue = queue;
		INIT_LIST_HEAD(&watch->link);
	}
	queue->ops = ops;
	spin_lock_init(&queue->lock);
	INIT_LIST_HEAD(&queue->backlog);
	init_waitqueue_head(&queue->room);
	return 0;
}

void pvfs_queue_destroy(struct pvfs_queue *queue)
{
	free_percpu(queue->watches);
}

/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/*
 * A virtqueue whose interrupt is off unless some vCPU asks for it. poll.h decides who looks at the
 * ring, and when.
 */
#ifndef PVFS_RING_QUEUE_H
#define PVFS_RING_QUEUE_H

#include <linux/spinlock.h>
#include <linux/virtio.h>
#include <linux/virtio_ring.h>
#include <linux/wait.h>

#include "compat/kernel.h"

struct pvfs_queue;

struct pvfs_request {
	struct list_head link;
	struct pvfs_watch *watch;
	unsigned int generation; /* the watch's, at submission */
	int err;		 /* set if the device never answered */
};

struct pvfs_queue_ops {
	/* Under the lock: puts the request's current step on the ring, as virtqueue_add_sgs(). */
	int (*add)(struct pvfs_queue *queue, struct pvfs_request *request);
	/* Under the lock: the device has answered. Returns true if another step follows. */
	bool (*advance)(struct pvfs_request *request);
	/* Once. It may not sleep, and interrupts may be on or off. */
	void (*finish)(struct pvfs_request *request);
};

/* What will notice a watch's completions if nobody polls. */
enum pvfs_cover { PVFS_UNCOVERED, PVFS_COVER_INTERRUPT, PVFS_COVER_TIMER };

/* The requests that one vCPU has on one queue. */
struct pvfs_watch {
	struct pvfs_queue *queue;
	struct list_head link; /* that vCPU's own, with interrupts off */

	/* Written under the queue's lock. Only that vCPU raises `pending` and sets a cover. */
	unsigned int pending;
	unsigned int others;		 /* of those, the ones that are not `owner`'s */
	const struct task_struct *owner; /* the last to submit; compared, never followed */
	unsigned int generation;	 /* counts the changes of owner */
	enum pvfs_cover cover;
};

enum pvfs_counter {
	PVFS_KICKS,
	PVFS_INTERRUPTS,
	PVFS_FALLBACKS_BUSY,
	PVFS_FALLBACKS_LATE,
	PVFS_COUNTERS,
};

struct pvfs_queue {
	/* Guards the virtqueue and the members down to `counters`. Taken with interrupts off. */
	spinlock_t lock;
	struct virtqueue *vq; /* NULL while stopped */
	const struct vring *vring;
	u16 reaped; /* the used index that we have reached */
	unsigned int pending;
	unsigned int armed;	     /* watches that want the interrupt */
	struct list_head backlog;    /* accepted, and waiting for room on the ring */
	struct scatterlist *scratch; /* for `ops->add` */
	unsigned long counters[PVFS_COUNTERS];

	const struct pvfs_queue_ops *ops;
	unsigned int depth;
	wait_queue_head_t room;
	struct pvfs_watch __percpu *watches;
	char name[16];
} ____cacheline_aligned_in_smp;

int pvfs_queue_init(struct pvfs_queue *queue, const struct pvfs_queue_ops *ops);
void pvfs_queue_destroy(struct pvfs_queue *queue);

/* `vq` is a split ring without event indices. Its callback, disabled, calls pvfs_queue_interrupt().
 */
void pvfs_queue_start(struct pvfs_queue *queue, struct virtqueue *vq);

/* After the device's reset: fails what is pending, and all that comes until the next start. */
void pvfs_queue_stop(struct pvfs_queue *queue);

/*
 * After the stop: waits until no vCPU knows the queue. After an RCU grace period, the ring may go.
 * It waits for CPU hotplug, which may wait for another queue's requests: stop all of them first.
 */
void pvfs_queue_forget(struct pvfs_queue *queue);

/* Makes submitters wait, with 0, or lets them go on. A start sets the ring's size. */
void pvfs_queue_set_depth(struct pvfs_queue *queue, unsigned int depth);

void pvfs_queue_interrupt(struct pvfs_queue *queue);

/* Submitters wait on `room` while this holds. Racing past it only adds to the backlog. */
static inline bool pvfs_queue_is_full(const struct pvfs_queue *queue)
{
	return READ_ONCE(queue->pending) >= READ_ONCE(queue->depth);
}

/* The rest is for poll.c, with interrupts off. */

/* These two add requests that have ended to `done`. This one returns the number of answers. */
unsigned int pvfs_queue_collect(struct pvfs_queue *queue, struct list_head *done);
void pvfs_queue_add(struct pvfs_watch *watch, struct pvfs_request *request, struct list_head *done);

/* Empties such a list, before preemption is next allowed. Interrupts may be on. */
void pvfs_finish(struct list_head *done);

/* Collects and finishes. */
unsigned int pvfs_queue_reap(struct pvfs_queue *queue);

/* Where a ring stood. It may be followed until preemption is next allowed. */
struct pvfs_marker {
	const __virtio16 *index; /* NULL if there is more to do already */
	u16 reaped;
};

struct pvfs_marker pvfs_queue_marker(const struct pvfs_watch *watch);

static inline bool pvfs_marker_passed(const struct pvfs_marker *marker)
{
	return !marker->index ||
	       le16_to_cpu((__force __le16)READ_ONCE(*marker->index)) != marker->reaped;
}

/* Under the lock. Returns true if answers were waiting already, which will raise no interrupt. */
bool pvfs_watch_set_cover(struct pvfs_watch *watch, enum pvfs_cover cover);

#endif

/* SPDX-License-Identifier: BSD-3-Clause */
/* A request's way from its ring and back. All here is the leader's. */
#pragma once

#include "clock.h"
#include "job.h"
#include "uring.h"

/* A thread's own memory. */
struct workbench {
	struct iovec iov[RING_MAX_DESCRIPTORS];
	struct request request;
};

enum progress { NOTHING, SOMETHING, LEAD_LOST }; /* NOLINT(performance-enum-size) */

/* `wake_fd` is signalled when a former leader has finished a request. */
int queues_init(int wake_fd);

/* Each thread calls this as it takes the lead. */
void queues_note_new_leader(void);

/*
 * Whether all other threads are in slow requests. The leader then starts nothing that could wait
 * for the host's files, so that it can always answer a guest that probes whether we are alive.
 */
bool queues_are_saturated(void);

/* Serves the next request, if there is one. */
enum progress queue_serve(struct queue *queue, struct workbench *bench);

/* Shows the guest the answers that were held for a batch, if they are due by then. */
void queue_publish_due(struct queue *queue, uint64_t now_ns);

/* Answers the requests that have ended elsewhere, and tries a lock again if one is due. */
enum progress queues_collect(struct workbench *bench, uint64_t now_ns);

/* Does work that is no request's, and that may wait for the host's files. */
enum progress queues_do_other_work(void (*work)(void));

/* When queues_collect() is next due by itself, or UINT64_MAX. */
uint64_t queues_next_retry_ns(void);

/* Whether the guest has made the ring anew. Any thread may ask this of a queue that is stopped. */
bool queue_was_reset(const struct queue *queue, const struct vhost_queue *vhost);

void queue_start(struct queue *queue, struct vhost_queue *vhost);
/* When nothing is in flight. */
void queue_stop(struct queue *queue);

/* When nothing is in flight: fails all requests, and makes the guest fail those to come. */
void queue_abandon(struct queue *queue, struct workbench *bench);

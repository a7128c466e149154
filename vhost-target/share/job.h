/* SPDX-License-Identifier: BSD-3-Clause */
/* What the leader keeps of each ring, and of each request that is under way. */
#pragma once

#include "answer_batch.h"
#include "device.h"
#include "dispatch.h"

struct queue {
	struct vhost_queue *vhost; /* NULL while it is stopped */
	bool stopping, has_failed;
	unsigned int in_flight; /* not counting those that wait for locks */
	unsigned int waiters, held_back;
	struct answer_batch batch;

	/* To tell a pause, which the waiters outlast, from a reset. */
	uint16_t stopped_avail, stopped_used;
};

/* A request that has been taken from its ring. */
struct job {
	struct queue *queue; /* NULL for other work */
	uint16_t head;
	uint32_t opcode;
	uint64_t unique, started_ns;
	int result;
	uint32_t data_size;
	uint32_t batched_task; /* whose answers may be shown together, or 0 */
	uint32_t written;      /* of the reply, once that is in the guest's memory */

	struct transfer transfer;
	uint64_t retry_ns;
	TAILQ_ENTRY(job) link;
};

TAILQ_HEAD(jobs, job);

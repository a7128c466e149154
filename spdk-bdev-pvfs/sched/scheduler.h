/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Decides when each VM's requests go to a device. docs/scheduling.md explains the model.
 *
 * It has no clock, thread, lock or log, and allocates nothing: the caller owns every object, and
 * says what time it is.
 *
 *                  shared by all threads    one thread's part
 *   a device       sched_device             sched_lane
 *   a VM on it     sched_flow               sched_queue
 */
#pragma once

#include <stddef.h>

#include "caps.h"
#include "governor.h"
#include "heap.h"
#include "pauses.h"

#define SCHED_LANE_SAMPLES 64

/* A priority on a device. The first line is read for each request, and seldom written. */
struct sched_class {
	_Alignas(SCHED_CACHE_LINE) _Atomic uint64_t bound; /* on its load; 0 is none */
	atomic_bool watched;	     /* it is bounded, or another is for its sake */
	atomic_bool guarded, shared; /* a higher one is active; several VMs are */

	_Alignas(SCHED_CACHE_LINE) _Atomic uint64_t load; /* in the device, while it is watched */
	_Atomic uint64_t clock;				  /* the latest tag that has gone */
	_Atomic uint64_t admitted_ns;
	atomic_bool quiet; /* the last request found less than the floor ahead of it */

	_Alignas(SCHED_CACHE_LINE) _Atomic uint64_t active_until_ns, shared_until_ns, held_until_ns;
	_Atomic(const void *) last_flow;
};

/* What a lane shows to the others: its earliest tag in each priority, or 0. */
struct sched_seat {
	_Alignas(SCHED_CACHE_LINE) _Atomic uint64_t first_tag[SCHED_PRIORITIES];
	atomic_bool taken;
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): writers have lines of their own */
struct sched_device {
	struct sched_class classes[SCHED_PRIORITIES];
	struct sched_seat *seats;
	unsigned int seat_count;
	atomic_uint seats_used;

	_Alignas(SCHED_CACHE_LINE) struct pauses pauses; /* while a priority is watched */

	/* The lane that sets this owns the governors. Nobody waits for it. */
	_Alignas(SCHED_CACHE_LINE) atomic_bool steering;
	struct governor guards[SCHED_PRIORITIES - 1]; /* of the work below each priority */
	struct governor shares[SCHED_PRIORITIES];
};

struct sched_lane_class {
	uint64_t load, told; /* in the device from here; how much of it the class has counted */
	struct heap_node *ready;
	uint64_t horizon; /* no other lane had an earlier tag */
	unsigned int samples_wanted;
	bool refused; /* a request has had to wait for the bound */
};

struct sched_lane {
	struct sched_device *device;
	struct sched_lane_class classes[SCHED_PRIORITIES];
	struct heap_node *capped; /* by the time at which they may start */
	unsigned int held;	  /* queues in any heap */
	unsigned int generation;
	struct sched_seat *seat;
	uint64_t steer_ns;
	unsigned int sample_count;
	bool ignores_bounds; /* its owner's to set, for getting all that it holds */
	struct sched_sample {
		struct sched_ticket ticket;
		uint32_t latency_ns, paused_ns;
	} samples[SCHED_LANE_SAMPLES];
};

struct sched_flow {
	struct sched_vm *vm;
	_Atomic uint64_t next_tag[SCHED_PRIORITIES];
	_Atomic uint64_t owed_tag; /* for what was hurried out of turn, or 0 */
};

struct sched_queue {
	struct sched_lane *lane;
	struct sched_request *first, **end;
	uint64_t announce_ns;
	unsigned int generation, in_device;
	struct sched_policy policy;

	struct sched_flow *flow;
	unsigned int count, hurried;
	/* The first request's next piece. */
	struct heap_node node;
	uint64_t tag, piece;
	bool behind, is_capped;
};

/* `seats` is zeroed, with one for each lane that may ever be open at once. */
void sched_device_init(struct sched_device *device, struct sched_seat *seats, unsigned int count);

/* False if no seat is free. A lane closes with nothing held or in the device. */
bool sched_lane_open(struct sched_lane *lane, struct sched_device *device);
void sched_lane_close(struct sched_lane *lane);

/* A flow starts as zeros and its VM. */
void sched_queue_init(struct sched_queue *queue, struct sched_lane *lane, struct sched_flow *flow);

/* Whether a request may go at once, and whole. If not, hold it. */
bool sched_pass(struct sched_queue *queue, enum pvfs_op op, uint64_t length, uint64_t now_ns,
		struct sched_ticket *ticket);
void sched_hold(struct sched_queue *queue, struct sched_request *request, uint64_t now_ns);

/*
 * The request of which `*length` more bytes go now, or NULL. Its range has moved past them, and it
 * is the caller's again if nothing is left. Ask again and again while the lane's `held` is not 0.
 * Without `may_cut`, requests that go in pieces wait.
 */
struct sched_request *sched_next(struct sched_lane *lane, bool may_cut, uint64_t now_ns,
				 uint64_t *length, struct sched_ticket *ticket);

/* Clear the ticket's `sampled` first, if its latency says nothing of the device's queue. */
void sched_done(struct sched_queue *queue, const struct sched_ticket *ticket, uint64_t now_ns);

/* Charges the VM for more requests and bytes, which one of its own has turned out to need. */
void sched_surcharge(struct sched_queue *queue, uint32_t requests, uint32_t bytes, uint64_t now_ns);

/*
 * For a VM that stops: what the queue holds now goes past its caps, and ahead of its priority's
 * other VMs. It is charged all the same. Take no new requests from a VM that then starts again
 * while it owes, or it could do all its I/O so.
 */
void sched_hurry(struct sched_queue *queue, uint64_t now_ns);
bool sched_owes(const struct sched_queue *queue, uint64_t now_ns);

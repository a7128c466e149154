/* SPDX-License-Identifier: BSD-3-Clause */
/* What is counted of a volume. Each number has one writer, and any thread may read it. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "pvfs/request.h"

/* Bucket N is up to 2^N µs, and the last is for all that is longer. */
#define PVFS_BUCKETS 25

struct pvfs_histogram {
	_Atomic uint64_t sum_ns;
	_Atomic uint64_t buckets[PVFS_BUCKETS];
};

enum pvfs_throttle { PVFS_THROTTLE_NEIGHBOUR, PVFS_THROTTLE_CAP, PVFS_THROTTLE_COUNT };

/* How a PCI drive gets at a client's buffers. Past PVFS_DMA_DIRECT, each is a reason to copy. */
enum pvfs_dma {
	PVFS_DMA_NONE, /* there is no client, or no such drive */
	PVFS_DMA_DIRECT,
	PVFS_DMA_PINNING,
	PVFS_DMA_UNALLOCATED,
	PVFS_DMA_REFUSED,
	PVFS_DMA_ON_DISK,
	PVFS_DMA_NO_USERFAULTFD,
	PVFS_DMA_NO_IOMMU,
};

/* The last three are empty for direct DMA. */
struct pvfs_dma_text {
	const char *mode;   /* "direct" or "copy" */
	const char *reason; /* one word, for programs */
	const char *cause, *fix;
};

/* NULL for PVFS_DMA_NONE. */
const struct pvfs_dma_text *pvfs_dma_text(enum pvfs_dma dma);

/* One thread's. No request is in two of the histograms that a reader adds, so no sum ever falls. */
struct pvfs_thread_counters {
	struct {
		_Atomic uint64_t started, bytes;
		struct pvfs_histogram direct; /* requests that never waited in the scheduler */
	} ops[PVFS_OP_COUNT];

	/* The others: their whole time, and its two parts. */
	struct pvfs_histogram held[PVFS_OP_COUNT], held_waiting, held_in_device;
	_Atomic uint64_t throttled[PVFS_THROTTLE_COUNT], throttled_ns[PVFS_THROTTLE_COUNT];
	_Atomic uint64_t late; /* past their VM's latency target */

	/* The front end's. */
	_Atomic uint64_t errors, interrupts, queue_faults, copied;
} __attribute__((aligned(64)));

/* They last from a volume's making to its deletion, also while it is offline. */
struct pvfs_counters {
	atomic_uint references;
	/* The front end's. */
	_Atomic uint64_t kicks;
	atomic_bool connected;
	_Atomic enum pvfs_dma dma;
	_Atomic pid_t client; /* 0 if it is not known */

	unsigned int thread_count;
	_Atomic(struct pvfs_thread_counters *) threads[]; /* NULL until it is needed */
};

struct pvfs_distribution {
	uint64_t count, sum_ns, buckets[PVFS_BUCKETS];
};

/* The sums over all threads. */
struct pvfs_totals {
	uint64_t started[PVFS_OP_COUNT], bytes[PVFS_OP_COUNT], in_flight;
	struct pvfs_distribution whole[PVFS_OP_COUNT], waiting, in_device;
	uint64_t throttled[PVFS_THROTTLE_COUNT], throttled_ns[PVFS_THROTTLE_COUNT];
	uint64_t late, errors, interrupts, queue_faults, copied;
};

void pvfs_counters_total(const struct pvfs_counters *counters, struct pvfs_totals *totals);

/* With one writer, no locked instruction is needed. */
static inline void pvfs_count(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
			      memory_order_relaxed);
}

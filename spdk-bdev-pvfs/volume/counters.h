/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include "pvfs/counters.h"

/* Whether requests are timed. */
extern bool counters_timing;

/* Each gives NULL for lack of memory. A seat is a thread's, on the volume's drive. */
struct pvfs_counters *counters_create(void);
struct pvfs_thread_counters *counters_of_seat(struct pvfs_counters *counters, unsigned int seat);

/* For any thread. */
void counters_put(struct pvfs_counters *counters);

static inline void histogram_add(struct pvfs_histogram *histogram, uint64_t time_ns)
{
	unsigned int bucket =
		time_ns <= 1000 ? 0 : 64 - (unsigned int)__builtin_clzll((time_ns - 1) / 1000);

	pvfs_count(&histogram->sum_ns, time_ns);
	pvfs_count(&histogram->buckets[bucket < PVFS_BUCKETS ? bucket : PVFS_BUCKETS - 1], 1);
}

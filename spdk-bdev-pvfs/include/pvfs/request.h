/* SPDX-License-Identifier: BSD-3-Clause */
/* A request as the scheduler knows it. It is here so that the caller can own it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum pvfs_op {
	PVFS_OP_READ,
	PVFS_OP_WRITE,
	PVFS_OP_FLUSH, /* makes every write that has completed durable */
	PVFS_OP_DISCARD,
	PVFS_OP_WRITE_ZEROES,
	PVFS_OP_COUNT,
	/* Only to the scheduler: a zeroing or discard whose range is also read, to check it. */
	PVFS_OP_READ_BACK,
};

/* While it is held. The range is what has not yet gone to the device. */
struct sched_request {
	struct sched_request *next;
	uint64_t offset, length;
	uint32_t unit; /* it may be cut at multiples of this power of two; 0 is nowhere */
	enum pvfs_op op;
	bool is_cut, was_capped;
};

/* A request, or a piece of one, while it is in the device. */
struct sched_ticket {
	uint32_t load;
	uint8_t priority;
	bool sampled;
	/* The rest is only for a sample. */
	bool behind;		 /* its VM has had less than its share */
	bool quiet, quiet_below; /* its own priority, and the lower ones, had only the floor */
	uint8_t kind;
	uint32_t target_us;
	uint32_t own_load, load_below;
	uint64_t started_ns;
};

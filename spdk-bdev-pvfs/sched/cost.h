/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a request is charged, in bytes read. Only the proportions are fixed here: how much cost a
 * device takes at once is measured.
 */
#pragma once

#include "pvfs/request.h"

#define KIB(count) (UINT64_C(count) << 10)
#define MIB(count) (UINT64_C(count) << 20)

/* Only the firmware's longest requests would cost more. */
#define MAX_COST MIB(512)

static inline uint32_t sched_cost(enum pvfs_op op, uint64_t length)
{
	uint64_t cost;

	if (__builtin_expect(op <= PVFS_OP_WRITE, 1))
		cost = (KIB(16) + length) << (op == PVFS_OP_WRITE);
	else if (op == PVFS_OP_FLUSH)
		cost = KIB(64);
	else if (op == PVFS_OP_READ_BACK)
		cost = KIB(64) + length;
	else
		cost = KIB(64) + length / (op == PVFS_OP_DISCARD ? 64 : 8);
	return (uint32_t)(cost < MAX_COST ? cost : MAX_COST);
}

/*
 * Its part of a bound. A flush has none: it may take long, and those that wait are merged. A
 * discard is slow for its cost, and at full cost would leave gaps that reads and writes rush into.
 */
static inline uint32_t sched_load(enum pvfs_op op, uint64_t length)
{
	if (__builtin_expect(op == PVFS_OP_FLUSH || op == PVFS_OP_DISCARD, 0))
		return op == PVFS_OP_FLUSH ? 0 : sched_cost(op, length) / 8;
	return sched_cost(op, length);
}

/* Requests whose latencies can be compared: one op, and sizes within a factor of four. */
#define SIZE_CLASSES 8
#define SCHED_KINDS ((PVFS_OP_READ_BACK + 1) * SIZE_CLASSES)

static inline uint8_t sched_kind(enum pvfs_op op, uint64_t length)
{
	unsigned int size = 0;

	while (size < SIZE_CLASSES - 1 && length > KIB(8) << 2 * size)
		size++;
	return (uint8_t)(op * SIZE_CLASSES + size);
}

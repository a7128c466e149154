/* SPDX-License-Identifier: BSD-3-Clause */
/* Numbers for things that a guest may name. One that is given up finds nothing. No locking. */
#pragma once

#include <stdint.h>

struct table {
	uint32_t most;
	uint32_t count;	     /* of items */
	uint32_t used, room; /* of slots */
	uint32_t first_free; /* counted from 1 */
	struct table_slot {
		void *item; /* or NULL */
		uint32_t generation, next_free;
	} *slots;
};

/* The first number is 1. Returns 0 if the table is full, or memory is short. */
uint64_t table_add(struct table *table, void *item);
void *table_find(const struct table *table, uint64_t id);
void table_remove(struct table *table, uint64_t id);

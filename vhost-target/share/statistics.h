/* SPDX-License-Identifier: BSD-3-Clause */
/* The server's share_record. */
#pragma once

#include "share_record.h"

/* Only the leader counts requests, so it needs no locked instruction. */
extern struct share_record *record;

/* In the supervisor, before it forks; and when the server has ended. */
void statistics_open(void);
void statistics_close(void);

static inline void count(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
			      memory_order_relaxed);
}

void count_request(enum share_op op, uint64_t ns, int result);

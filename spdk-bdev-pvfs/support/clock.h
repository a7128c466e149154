/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include "spdk/thread.h"

/* Nanoseconds for 2^32 ticks. */
extern uint64_t clock_scale;

void clock_init(void);

/*
 * When this thread's round began. Reading the CPU's own counter for each request would cost a tenth
 * of the request.
 */
static inline uint64_t clock_now_ns(void)
{
	return (uint64_t)((unsigned __int128)spdk_thread_get_last_tsc(NULL) * clock_scale >> 32);
}

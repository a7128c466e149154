/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Exits by the CPU's own reason. The kernel counts them, in a histogram trigger on the kvm_exit
 * tracepoint, within a tracefs instance of our own. One thread at a time.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#define MAX_REASONS 256

struct reason_count {
	char name[48];
	uint64_t exits;
};

struct reasons;

/* Starts the counting if need be, and reads it. Returns 0 or a negative errno. */
int reasons_read(struct reasons **reasons);
void reasons_free(struct reasons *reasons);

/* Fills up to MAX_REASONS counts for the threads of these processes, and returns how many. */
size_t reasons_of(const struct reasons *reasons, const pid_t *processes, size_t process_count,
		  struct reason_count *counts);

/* Ends the counting, and for any thread. */
void reasons_stop(void);

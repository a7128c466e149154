/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a share's server counts: the format of RUN/shares/PID.stats. The server has no network, so
 * pvfsd reads the file and serves the metrics. A live server holds a write lock on it.
 *
 * Servers outlive upgrades. Add members only at the end, and take missing ones for zeros.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define SHARE_RECORDS "shares"
#define SHARE_RECORD_SUFFIX ".stats"
#define SHARE_RECORD_VERSION 1

/* Bucket N is up to 2^N µs, and the last is for all that is longer. */
#define SHARE_BUCKETS 25

enum share_op {
	SHARE_OTHER,
	SHARE_READ,
	SHARE_WRITE,
	SHARE_FLUSH,
	SHARE_LOOKUP,
	SHARE_GETATTR,
	SHARE_OPEN,
	SHARE_READDIR,
	SHARE_CHANGE,
	SHARE_LOCK,
	SHARE_OPS,
};

struct share_record {
	uint64_t version;
	char vm[256], name[256], path[4096], cache[16], release[48];

	_Atomic uint64_t connected, kicks, interrupts, errors, queue_faults;
	_Atomic uint64_t in_flight, waiting_locks, nodes, open_files;
	struct share_counts {
		_Atomic uint64_t bytes, sum_ns, buckets[SHARE_BUCKETS];
	} ops[SHARE_OPS];
};

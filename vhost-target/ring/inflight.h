/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Which requests were taken from a ring and not yet shown to be complete. The front end keeps this
 * log for us, so that it outlives a crash; requests complete out of order, so the ring cannot tell.
 *
 * A later release reads what this one wrote: a change needs a new version, unless it is a member
 * whose 0 means nothing. The front end can write here too, and nothing read from it may harm more
 * than its own ring.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define INFLIGHT_VERSION 0x70760001U /* "pv", 1 */

/* One for each queue. All zeros is a new log. */
struct inflight_log {
	uint32_t version;
	uint16_t used_index; /* the marks of completions before this one are cleared */
	uint8_t served;	     /* a server has begun to take requests */
	uint8_t padding;
	uint64_t disk_sequence; /* of the disk that the guest first used, or 0 */
	uint8_t reserved[48];
	uint8_t marks[]; /* for each head: whether it is in flight */
};

static inline size_t inflight_log_bytes(uint32_t ring_size)
{
	return sizeof(struct inflight_log) + ring_size;
}

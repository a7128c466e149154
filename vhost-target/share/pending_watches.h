/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Files whose lookups were answered before they had a watch. Adding one takes longer than the
 * lookup does, so that is left for the time in which the guest digests the reply. If the file then
 * cannot be watched, or has changed meanwhile, its version moves. Any thread may call these.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

struct pending_watch {
	uint64_t parent, node;
	uint64_t status_hash; /* of what the guest was told */
	uint64_t due_ns;
	char name[NAME_MAX + 1];
};

/* Returns false if too many are pending. */
bool pending_watches_add(uint64_t parent, const char *name, uint64_t node, uint64_t status_hash);
unsigned int pending_watches_count(void);

/* Takes the oldest, if it is due by then. */
bool pending_watches_take(uint64_t now_ns, struct pending_watch *out);

/* When the oldest must have its watch, however busy we are. UINT64_MAX if there is none. */
uint64_t pending_watches_due_ns(void);

/* No thread is free to add them: drops them all, and moves their versions. */
void pending_watches_revoke(void);

/* SPDX-License-Identifier: BSD-3-Clause */
#include "pending_watches.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "clock.h"
#include "versions.h"

/* The wait, and the time to add them all, are well within the 10 ms in which a change must show. */
#define MAX_PENDING 192
#define LONGEST_WAIT_NS (3 * NS_PER_MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pending_watch pending[MAX_PENDING];
static unsigned int oldest;
static atomic_uint count;
static _Atomic uint64_t due_ns = UINT64_MAX;

bool pending_watches_add(uint64_t parent, const char *name, uint64_t node, uint64_t status_hash)
{
	pthread_mutex_lock(&lock);

	bool has_room = count < MAX_PENDING;

	if (has_room) {
		struct pending_watch *entry = &pending[(oldest + count++) % MAX_PENDING];

		entry->parent = parent;
		entry->node = node;
		entry->status_hash = status_hash;
		entry->due_ns = clock_ns() + LONGEST_WAIT_NS;
		strlcpy(entry->name, name, sizeof(entry->name));
		due_ns = pending[oldest].due_ns;
	}
	pthread_mutex_unlock(&lock);
	return has_room;
}

unsigned int pending_watches_count(void)
{
	return count;
}

bool pending_watches_take(uint64_t now_ns, struct pending_watch *out)
{
	pthread_mutex_lock(&lock);

	bool is_due = count && due_ns <= now_ns;

	if (is_due) {
		*out = pending[oldest];
		oldest = (oldest + 1) % MAX_PENDING;
		due_ns = --count ? pending[oldest].due_ns : UINT64_MAX;
	}
	pthread_mutex_unlock(&lock);
	return is_due;
}

uint64_t pending_watches_due_ns(void)
{
	return due_ns;
}

void pending_watches_revoke(void)
{
	for (struct pending_watch entry; pending_watches_take(UINT64_MAX, &entry);)
		versions_bump_status(entry.node);
}

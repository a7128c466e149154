/* SPDX-License-Identifier: BSD-3-Clause */
#include "deadlocks.h"

#include <pthread.h>
#include <stddef.h>
#include <sys/param.h>

#define MAX_WAITS 1024
#define LONGEST_CIRCLE 16

/* Nobody tells us of a wait that was interrupted. It only stops being seen. */
static struct wait {
	uint64_t owner, unique, blocker;
	uint64_t began, seen; /* on `ticks` */
} waits[MAX_WAITS];
static size_t count;
static uint64_t ticks;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct wait *find(uint64_t owner)
{
	for (size_t i = 0; i < count; i++) {
		if (waits[i].owner == owner)
			return &waits[i];
	}
	return NULL;
}

static struct wait *make_room(void)
{
	struct wait *oldest = waits;

	if (count < MAX_WAITS)
		return &waits[count++];
	for (size_t i = 1; i < count; i++)
		oldest = waits[i].seen < oldest->seen ? &waits[i] : oldest;
	return oldest;
}

/* Only if each was still in vain after all had begun. Otherwise one may be about to get its lock.
 */
static bool closes_circle(const struct wait *first)
{
	const struct wait *wait = first;
	uint64_t all_began = 0, all_seen = UINT64_MAX;

	for (int length = 0; wait && length < LONGEST_CIRCLE; length++) {
		all_began = MAX(all_began, wait->began);
		all_seen = MIN(all_seen, wait->seen);
		wait = find(wait->blocker);
		if (wait == first)
			return all_seen > all_began;
	}
	return false;
}

bool deadlocks_note(uint64_t owner, uint64_t unique, uint64_t blocker)
{
	pthread_mutex_lock(&lock);

	struct wait *known = find(owner), *wait = known ?: make_room();

	if (!known || wait->unique != unique || wait->blocker != blocker)
		*wait = (struct wait){ owner, unique, blocker, ticks + 1, 0 };
	wait->seen = ++ticks;

	bool gives_up = closes_circle(wait);

	if (gives_up)
		*wait = waits[--count];
	pthread_mutex_unlock(&lock);
	return gives_up;
}

void deadlocks_clear(uint64_t owner)
{
	pthread_mutex_lock(&lock);

	struct wait *wait = find(owner);

	if (wait)
		*wait = waits[--count];
	pthread_mutex_unlock(&lock);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "deadlocks.h"

#include "clock.h"
#include "locks.h"

/* As many as can be parked, and as many again for those that threads are trying. */
#define MAX_WAITS 2048
#define SEARCH_EVERY_NS (500 * NS_PER_MS)
#define MAX_COMPARISONS (1L << 22)
#define PRESUMED_CYCLE_NS (2 * NS_PER_S)
/* In a pool of threads, one often waits for a lock that it took for another job. */
#define PRESUMED_SELF_WAIT_NS (60 * NS_PER_S)

static struct wait {
	uint64_t unique;
	const struct handle *handle;
	struct fuse_lk_in wanted;
	uint64_t began_ns, searched_ns;
	uint32_t task;
	bool reached; /* by the search that is under way */
} waits[MAX_WAITS];
static atomic_uint count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* taken before that of locks.c */

/* Breadth first, from a wait to those that keep the holders of its lock from releasing it. */
struct search {
	const struct wait *start, *current;
	uint64_t now_ns;
	long comparisons;
	bool found_cycle;
	unsigned int reached_count;
	uint16_t reached[MAX_WAITS];
};

static bool is_certainly_stuck_in(const struct lock_holder *holder, const struct wait *wait)
{
	return !holder->is_flock && !(wait->wanted.lk_flags & FUSE_LK_FLOCK) &&
	       holder->owner == wait->wanted.owner;
}

/* A shell that has had flock(1) take one lock for it waits while flock(1) asks for the next. */
static bool is_presumably_stuck_in(const struct lock_holder *holder, const struct wait *wait)
{
	return holder->task && (holder->task == wait->task ||
				(holder->inherited && holder->task == wait->handle->opener));
}

static bool has_lasted(const struct search *search, const struct wait *wait, uint64_t ns)
{
	return search->now_ns - wait->began_ns >= ns;
}

static void follow_holder(const struct lock_holder *holder, void *context)
{
	struct search *search = context;
	bool presumes = has_lasted(search, search->start, PRESUMED_CYCLE_NS);

	if (is_presumably_stuck_in(holder, search->current)) {
		/* A shell may have opened the file for each of several jobs, which take turns. */
		search->found_cycle |= search->current == search->start && !holder->inherited &&
				       has_lasted(search, search->start, PRESUMED_SELF_WAIT_NS);
		presumes = false;
	}
	for (unsigned int i = 0; i < count && search->comparisons < MAX_COMPARISONS; i++) {
		struct wait *wait = &waits[i];

		search->comparisons++;
		if (!is_certainly_stuck_in(holder, wait) &&
		    !(presumes && is_presumably_stuck_in(holder, wait) &&
		      has_lasted(search, wait, PRESUMED_CYCLE_NS)))
			continue;
		search->found_cycle |= wait == search->start;
		if (!wait->reached)
			search->reached[search->reached_count++] = (uint16_t)i;
		wait->reached = true;
	}
}

static bool is_in_cycle(struct wait *start, uint64_t now_ns)
{
	struct search search = { .start = start, .now_ns = now_ns, .reached_count = 1 };

	search.reached[0] = (uint16_t)(start - waits);
	start->reached = true;
	for (unsigned int i = 0; i < search.reached_count && !search.found_cycle &&
				 search.comparisons < MAX_COMPARISONS;
	     i++) {
		search.current = &waits[search.reached[i]];
		locks_each_blocker(search.current->handle, &search.current->wanted, follow_holder,
				   &search);
	}
	for (unsigned int i = 0; i < search.reached_count; i++)
		waits[search.reached[i]].reached = false;
	return search.found_cycle;
}

static struct wait *find_wait(uint64_t unique)
{
	for (unsigned int i = 0; i < count; i++) {
		if (waits[i].unique == unique)
			return &waits[i];
	}
	return NULL;
}

bool deadlocks_note_wait(const struct request *request)
{
	const struct fuse_in_header *header = &request->in.header;
	bool gives_up = false;

	pthread_mutex_lock(&lock);

	struct wait *wait = find_wait(header->unique);
	uint64_t now_ns = clock_ns();

	if (!wait && count < MAX_WAITS) {
		wait = &waits[count++];
		*wait = (struct wait){ .unique = header->unique,
				       .handle = request->handle,
				       .wanted = request->in.lock,
				       .task = header->pid,
				       .began_ns = now_ns };
	}
	if (wait && (!wait->searched_ns || now_ns - wait->searched_ns >= SEARCH_EVERY_NS)) {
		wait->searched_ns = now_ns;
		gives_up = is_in_cycle(wait, now_ns);
	}
	/* At once, so that no other wait of the cycle gives up too. */
	if (gives_up)
		*wait = waits[--count];
	pthread_mutex_unlock(&lock);
	return gives_up;
}

void deadlocks_end_wait(uint64_t unique)
{
	if (!count)
		return;
	pthread_mutex_lock(&lock);

	struct wait *wait = find_wait(unique);

	if (wait)
		*wait = waits[--count];
	pthread_mutex_unlock(&lock);
}

void deadlocks_drop_handle(const struct handle *handle)
{
	if (!count)
		return;
	pthread_mutex_lock(&lock);
	for (unsigned int i = count; i-- > 0;) {
		if (waits[i].handle == handle)
			waits[i] = waits[--count];
	}
	pthread_mutex_unlock(&lock);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "guest_cache.h"

#include <sys/param.h>

#include "clock.h"
#include "operations.h"

#define SECONDS_A_DAY 86400
/* A second, and the time that a reply takes to reach the guest's task. */
#define EXPIRY_NS (1250 * NS_PER_MS)
/* A program that takes one lock is likely to take the next within this time. */
#define LOCKING_NS NS_PER_S
/* A second is a multiple of 512 ns, so flipping these bits leaves a valid time. */
#define NANOSECOND_BITS 511

/* Guards every node's `cache`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t resumed_ns;

uint64_t guest_cache_lifetime_s(void)
{
	return options.cache == CACHE_NEVER ? 0 : options.cache == CACHE_AUTO ? 1 : SECONDS_A_DAY;
}

/* With writeback, the stock driver ignores the size and the mtime that we give it. */
static bool is_tracked(const struct node *node)
{
	return node->type == S_IFREG && dispatch_driver() == DRIVER_STOCK &&
	       (dispatch_negotiated() & (FUSE_AUTO_INVAL_DATA | FUSE_WRITEBACK_CACHE)) ==
		       FUSE_AUTO_INVAL_DATA;
}

static bool is_unexpired(uint64_t given_ns, uint64_t now_ns)
{
	uint64_t resumed = resumed_ns;

	return given_ns && now_ns < MAX(given_ns, resumed) + EXPIRY_NS;
}

static bool matches(const struct guest_cache *cache, const struct statx *status)
{
	return cache->size == status->stx_size && cache->mtime.tv_sec == status->stx_mtime.tv_sec &&
	       cache->mtime.tv_nsec == status->stx_mtime.tv_nsec;
}

/*
 * File times move in steps: of the kernel's tick, or of up to two seconds on a file system that
 * stores no fractions. Within one step, an overwrite leaves no trace in the attributes.
 */
static bool may_change_unnoticed(const struct statx *status)
{
	const struct statx_timestamp *mtime = &status->stx_mtime;
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	if (!status->stx_size || mtime->tv_sec < now.tv_sec - 2 || mtime->tv_sec > now.tv_sec + 1)
		return false;

	int64_t age_ns = (now.tv_sec - mtime->tv_sec) * (int64_t)NS_PER_S + now.tv_nsec -
			 (int64_t)mtime->tv_nsec;

	return !mtime->tv_nsec || age_ns < (int64_t)(20 * NS_PER_MS);
}

static bool follows_lock(const struct guest_cache *cache, uint64_t now_ns)
{
	return cache->must_drop_pages ||
	       (cache->locked_ns && now_ns < cache->locked_ns + LOCKING_NS);
}

uint64_t guest_cache_note_attributes(struct node *node, const struct statx *status)
{
	struct guest_cache *cache = &node->cache;

	if (!is_tracked(node))
		return guest_cache_lifetime_s();
	if (may_change_unnoticed(status))
		return 0;

	uint64_t now_ns = clock_ns();

	pthread_mutex_lock(&lock);

	bool may_cache = !follows_lock(cache, now_ns);

	if (may_cache) {
		if (!matches(cache, status))
			cache->outdated_ns = cache->given_ns;
		cache->size = status->stx_size;
		cache->mtime = status->stx_mtime;
		cache->given_ns = now_ns;
	}
	pthread_mutex_unlock(&lock);
	return may_cache ? guest_cache_lifetime_s() : 0;
}

/*
 * The lock's last holder may have left the mtime as it was: by a write within one step of the
 * clock, or through a mapping. So after each lock, a reader gets an mtime that is new to the guest.
 * It is off by less than a microsecond and expires at once, so stat() does not show it.
 */
void guest_cache_answer_reader(struct node *node, const struct statx *status,
			       struct fuse_attr_out *out)
{
	struct guest_cache *cache = &node->cache;

	pthread_mutex_lock(&lock);

	bool is_after_lock = follows_lock(cache, clock_ns());

	if (is_after_lock)
		out->attr.mtimensec ^= 1U + cache->generation % NANOSECOND_BITS;
	cache->must_drop_pages = false;
	pthread_mutex_unlock(&lock);
	out->attr_valid = is_after_lock ? 0 : guest_cache_note_attributes(node, status);
}

void guest_cache_note_write(struct node *node)
{
	if (!is_tracked(node))
		return;
	pthread_mutex_lock(&lock);
	node->cache.given_ns = node->cache.outdated_ns = 0;
	pthread_mutex_unlock(&lock);
}

void guest_cache_note_resume(void)
{
	resumed_ns = clock_ns();
}

static bool differs_from_file(const struct node *node, const struct guest_cache *cache)
{
	struct statx status;

	return is_unexpired(cache->given_ns, clock_ns()) && node_status(node, &status) == 0 &&
	       !matches(cache, &status);
}

bool guest_cache_is_outdated(struct node *node)
{
	pthread_mutex_lock(&lock);

	struct guest_cache cache = node->cache;

	pthread_mutex_unlock(&lock);
	return differs_from_file(node, &cache);
}

bool guest_cache_admit_lock(struct node *node)
{
	if (!is_tracked(node))
		return true;

	uint64_t now_ns = clock_ns();

	pthread_mutex_lock(&lock);
	node->cache.locked_ns = now_ns;
	node->cache.generation += !node->cache.must_drop_pages;
	node->cache.must_drop_pages = true;

	struct guest_cache cache = node->cache;

	pthread_mutex_unlock(&lock);
	return !is_unexpired(cache.outdated_ns, now_ns) && !differs_from_file(node, &cache);
}

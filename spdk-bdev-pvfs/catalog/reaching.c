/* SPDX-License-Identifier: BSD-3-Clause */
/* Making remote bases again, outside the catalog's lock: a lost link must hold up nothing else. */
#include "catalog.h"

struct attempt {
	char *bdev, *recipe;
	bool running;
	struct pvfs_error why;
	LIST_ENTRY(attempt) link;
};

static LIST_HEAD(, attempt) attempts = LIST_HEAD_INITIALIZER(attempts);

static void forget(struct attempt *attempt)
{
	LIST_REMOVE(attempt, link);
	free(attempt->bdev);
	free(attempt->recipe);
	free(attempt);
}

static void run(void *argument)
{
	struct attempt *attempt = argument;

	pvfs_fail(&attempt->why, -ENODEV, "there is no bdev '%s'", attempt->bdev);
	recipe_follow(attempt->recipe, &attempt->why);
	attempt->running = false;
	network_users--;
	if (spdk_bdev_get_by_name(attempt->bdev)) {
		forget(attempt);
		keeper_wake();
	}
}

static void begin(const struct base *base)
{
	struct attempt *attempt = calloc(1, sizeof(*attempt));

	if (!attempt)
		return;
	LIST_INSERT_HEAD(&attempts, attempt, link);
	attempt->bdev = strdup(base->bdev);
	attempt->recipe = strdup(base->recipe);
	attempt->running = attempt->bdev && attempt->recipe && fiber_start(run, attempt) == 0;
	if (attempt->running)
		network_users++;
	else
		forget(attempt);
}

void reach_for(const struct base *base, struct pvfs_error *why)
{
	struct attempt *attempt;

	LIST_FOREACH(attempt, &attempts, link) {
		if (strcmp(attempt->bdev, base->bdev) == 0)
			break;
	}
	if (attempt && attempt->running)
		return;
	if (attempt) {
		*why = attempt->why;
		forget(attempt);
	}
	begin(base);
}

static bool any_is_running(void)
{
	const struct attempt *attempt;

	LIST_FOREACH(attempt, &attempts, link) {
		if (attempt->running)
			return true;
	}
	return false;
}

void reaching_stop(void)
{
	while (any_is_running())
		waiter_wait_for(&(struct waiter){ 0 }, 1000);
	for (struct attempt *attempt = LIST_FIRST(&attempts), *next; attempt; attempt = next) {
		next = LIST_NEXT(attempt, link);
		forget(attempt);
	}
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "reconnect.h"

#include "recipe.h"
#include "wakeup.h"

struct attempt {
	char *bdev, *recipe;
	bool running;
	struct pvfs_error why;
	LIST_ENTRY(attempt) link;
};

static LIST_HEAD(, attempt) attempts = LIST_HEAD_INITIALIZER(attempts);

static void attempt_free(struct attempt *attempt)
{
	LIST_REMOVE(attempt, link);
	free(attempt->bdev);
	free(attempt->recipe);
	free(attempt);
}

static void attempt_run(void *argument)
{
	struct attempt *attempt = argument;

	pvfs_fail(&attempt->why, -ENODEV, "there is no bdev '%s'", attempt->bdev);
	recipe_follow(attempt->recipe, &attempt->why);
	attempt->running = false;
	network_users--;
	if (spdk_bdev_get_by_name(attempt->bdev)) {
		attempt_free(attempt);
		reconcile_soon();
	}
}

static void attempt_begin(const struct base *base)
{
	struct attempt *attempt = calloc(1, sizeof(*attempt));

	if (!attempt)
		return;
	LIST_INSERT_HEAD(&attempts, attempt, link);
	attempt->bdev = strdup(base->bdev);
	attempt->recipe = strdup(base->recipe);
	attempt->running =
		attempt->bdev && attempt->recipe && fiber_start(attempt_run, attempt) == 0;
	if (attempt->running)
		network_users++;
	else
		attempt_free(attempt);
}

void reconnect_start(const struct base *base, struct pvfs_error *why)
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
		attempt_free(attempt);
	}
	attempt_begin(base);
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

void reconnect_stop_all(void)
{
	while (any_is_running())
		waiter_wait_for(&(struct waiter){ 0 }, 1000);
	for (struct attempt *attempt = LIST_FIRST(&attempts), *next; attempt; attempt = next) {
		next = LIST_NEXT(attempt, link);
		attempt_free(attempt);
	}
}

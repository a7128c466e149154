/* SPDX-License-Identifier: BSD-3-Clause */
#include "reconciler.h"

#include "departures.h"
#include "drafts.h"
#include "inventory.h"
#include "mirrors.h"
#include "moves.h"
#include "online.h"
#include "pools.h"
#include "reconnect.h"
#include "spdk/log.h"
#include "spdk/util.h"
#include "state.h"
#include "wakeup.h"

/* Short at first: a killed daemon's lock on a file is gone within moments. */
#define FIRST_RETRY_US 10000
#define LAST_RETRY_US 2000000

/* After this, listings show as offline what a slow drive has not yet given. */
#define READY_PATIENCE_US 5000000
#define READY_POLL_US 1000

static bool restoring;

static void report(const char *kind, const char *name, const struct pvfs_error *before,
		   const struct pvfs_error *now, bool online)
{
	if (online)
		SPDK_NOTICELOG("%s %s is online\n", kind, name);
	else if (strcmp(before->text, now->text) != 0)
		SPDK_WARNLOG("%s %s is offline: %s\n", kind, name, now->text);
}

static void try_pool(struct pool_record *record)
{
	struct pvfs_error before = record->why, error;

	if (!pool_resume(record) && pool_match_records(record, &error))
		SPDK_ERRLOG("pool %s has a volume that cannot be served: %s\n", record->name,
			    error.text);
	report("pool", record->name, &before, &record->why, record->stack);
}

static void try_volume(struct volume_record *record)
{
	struct pvfs_error before = record->why, error;

	if (record->pool || !base_remake(&record->base, &error))
		volume_bring_online(record);
	else
		record->why = error;
	report("volume", record->name, &before, &record->why, record->volume);
}

static void close_removed(void)
{
	struct volume_record *volume;
	struct pool_record *pool;

	TAILQ_FOREACH(pool, &catalog.pools, link) {
		if ((pool->stack && pool->stack->is_gone) || catalog.stopping)
			pool_take_offline(pool);
	}
	TAILQ_FOREACH(volume, &catalog.volumes, link) {
		if (volume->base.removed || catalog.stopping)
			volume_take_offline(volume);
	}
}

/* Those of one pool, or with NULL those on whole bdevs. */
static void try_volumes(const struct pool_record *pool)
{
	struct volume_record *volume;

	TAILQ_FOREACH(volume, &catalog.volumes, link) {
		/* Other pools' fibers may remove their own records during a wait. */
		if (volume->pool == pool && !volume->volume && !catalog.stopping) {
			try_volume(volume);
			fiber_pace();
		}
	}
}

static void try_pool_and_volumes(void *argument)
{
	struct pool_record *record = argument;

	if (!record->stack && !catalog.stopping)
		try_pool(record);
	try_volumes(record);
	if (!catalog.stopping)
		pool_retry_drive(record);
	waiter_done(&record->tried, 0);
}

static unsigned int count_offline(void)
{
	const struct volume_record *volume;
	const struct pool_record *pool;
	unsigned int count = 0;

	TAILQ_FOREACH(pool, &catalog.pools, link)
		count += !pool->stack || pool_lacks_drive(pool);
	TAILQ_FOREACH(volume, &catalog.volumes, link)
		count += !volume->volume;
	return count;
}

/* Returns whether all is online. With a fiber for each pool, a slow drive delays no other. */
static bool try_all(void)
{
	unsigned int offline = count_offline();
	struct pool_record *pool;
	struct pvfs_error error;

	TAILQ_FOREACH(pool, &catalog.pools, link) {
		if (fiber_start(try_pool_and_volumes, pool))
			try_pool_and_volumes(pool);
	}
	try_volumes(NULL);
	TAILQ_FOREACH(pool, &catalog.pools, link)
		waiter_wait(&pool->tried);

	bool is_settled = catalog.stopping || departures_settle();

	moves_resume();
	if ((count_offline() != offline || catalog.state_is_stale) && state_save(&error))
		SPDK_ERRLOG("%s\n", error.text);
	return is_settled && count_offline() == 0;
}

static void forget_all(void)
{
	while (!TAILQ_EMPTY(&catalog.pools))
		pool_record_remove(TAILQ_FIRST(&catalog.pools));
	while (!TAILQ_EMPTY(&catalog.volumes))
		volume_record_remove(TAILQ_FIRST(&catalog.volumes));
}

static void reconcile(void *unused)
{
	uint64_t pause_us = FIRST_RETRY_US;
	bool settled = true;

	fiber_lock(&catalog.lock);
	while (!catalog.stopping) {
		fiber_unlock(&catalog.lock);

		bool woken = true;

		if (settled)
			wakeup_wait();
		else
			woken = wakeup_wait_for(pause_us);

		fiber_lock(&catalog.lock);
		close_removed();
		drafts_delete_abandoned();
		/* A bdev that we have just let go of is still on its way out. */
		settled = !woken && try_all();
		inventory_take();
		pause_us = woken ? FIRST_RETRY_US : spdk_min(2 * pause_us, LAST_RETRY_US);
	}
	inventory_stop();
	close_removed();
	reconnect_stop_all();
	forget_all();
	fiber_unlock(&catalog.lock);
	spdk_bdev_module_fini_start_done();
}

int reconciler_start(void)
{
	return fiber_start(reconcile, NULL);
}

static void restore(void *unused)
{
	fiber_lock(&catalog.lock);
	if (!try_all())
		reconcile_soon();
	inventory_take();
	fiber_unlock(&catalog.lock);
	restoring = false;
}

int reconciler_restore(void)
{
	int rc = fiber_start(restore, NULL);

	restoring = rc == 0;
	return rc;
}

bool pvfs_is_restoring(void)
{
	return restoring;
}

void pvfs_wait_until_restored(void)
{
	for (uint64_t waited = 0; restoring && waited < READY_PATIENCE_US; waited += READY_POLL_US)
		waiter_wait_for(&(struct waiter){ 0 }, READY_POLL_US);
}

void reconciler_stop(void)
{
	catalog.stopping = true;
	reconcile_soon();
}

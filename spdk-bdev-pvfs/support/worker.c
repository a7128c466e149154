/* SPDX-License-Identifier: BSD-3-Clause */
#include "worker.h"

#include "spdk/thread.h"

static void run(void *argument)
{
	struct worker *worker = argument;

	while (waiter_wait(&worker->woken), !worker->is_stopping) {
		worker->is_working = true;
		worker->work(worker->context);
		worker->is_working = false;
	}
	waiter_done(&worker->ended, 0);
}

int worker_start(struct worker *worker, void (*work)(void *), void *context)
{
	int rc = fiber_start(run, worker);

	worker->work = rc ? NULL : work;
	worker->context = context;
	return rc;
}

void worker_stop(struct worker *worker)
{
	worker->is_stopping = true;
	spdk_poller_unregister(&worker->timer);
	worker_wake(worker);
	if (worker->work)
		waiter_wait(&worker->ended);
}

bool worker_is_busy(const struct worker *worker)
{
	return worker->is_working || (worker->woken.done && !worker->is_stopping);
}

void worker_wake(struct worker *worker)
{
	waiter_done(&worker->woken, 0);
}

static int time_is_up(void *argument)
{
	struct worker *worker = argument;

	spdk_poller_unregister(&worker->timer);
	worker_wake(worker);
	return SPDK_POLLER_BUSY;
}

void worker_wake_in(struct worker *worker, uint64_t microseconds)
{
	if (!worker->timer && !worker->is_stopping)
		worker->timer = SPDK_POLLER_REGISTER(time_is_up, worker, microseconds);
}

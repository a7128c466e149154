/* SPDX-License-Identifier: BSD-3-Clause */
#include "reactor.h"

#include <semaphore.h>

#include "pvfs/thread.h"
#include "spdk/bdev.h"
#include "spdk/env.h"

/* They outlast their threads, since the sender of the last message may still be nudging one. */
static struct reactor *reactors;
static unsigned int count;
static atomic_uint sleepy_count;
static spdk_msg_fn when_stopped;

/* The application thread serves its own core: a second thread there would lengthen every round. */
static struct spdk_thread *thread_for(uint32_t core)
{
	struct spdk_cpuset mask = { 0 };
	char name[32];

	if (core == spdk_env_get_current_core())
		return spdk_get_thread();
	spdk_cpuset_set_cpu(&mask, core, true);
	snprintf(name, sizeof(name), "pvfs_%u", core);
	return spdk_thread_create(name, &mask);
}

static void wake(const struct spdk_thread *thread)
{
	struct reactor *reactor = sleepy_reactor_of(thread);

	if (reactor)
		sleep_nudge(reactor);
}

int reactors_start(unsigned int sleep_after_ms)
{
	uint32_t core, cores = spdk_env_get_core_count();
	struct spdk_bdev_opts options;

	reactors = aligned_alloc(_Alignof(struct reactor), cores * sizeof(*reactors));
	if (!reactors)
		return -ENOMEM;
	memset(reactors, 0, cores * sizeof(*reactors));
	spdk_bdev_get_opts(&options, sizeof(options));
	pvfs_thread_on_send(wake);
	pvfs_threads_may_share_cores();

	SPDK_ENV_FOREACH_CORE(core) {
		struct reactor *reactor = &reactors[count];
		int rc = sleep_init(&reactor->sleep, sleep_after_ms) ?:
				 vhost_signaller_init(&reactor->signaller);

		if (rc)
			return rc;
		reactor->thread = thread_for(core);
		if (!reactor->thread) {
			vhost_signaller_destroy(&reactor->signaller);
			return -ENOMEM;
		}
		reactor->index = count++;
		reactor->numa_node = spdk_env_get_numa_id(core);
		/* SPDK deadlocks if all its bdev_ios are requests that wait to be split or passed
		 * down. */
		reactor->room = (int)(options.bdev_io_pool_size / 4 / cores);
		TAILQ_INIT(&reactor->tasks);
		spdk_thread_send_msg(reactor->thread, reactor_start_polling, reactor);
	}
	sleepy_count = sleep_after_ms ? count : 0;
	return 0;
}

static void stop_next(void *unused);

static void stop_polling(void *argument)
{
	struct reactor *reactor = argument;

	spdk_poller_unregister(&reactor->poller);
	spdk_poller_unregister(&reactor->timer);
	spdk_poller_unregister(&reactor->sleep.poller);
	free(reactor->resting);
	vhost_signaller_destroy(&reactor->signaller);
	if (!spdk_thread_is_app_thread(NULL))
		spdk_thread_exit(reactor->thread);
	pvfs_thread_send(spdk_thread_get_app_thread(), stop_next, NULL);
}

static void stop_next(void *unused)
{
	if (count > 0) {
		count--;
		pvfs_thread_send(reactors[count].thread, stop_polling, &reactors[count]);
	} else {
		sleepy_count = 0;
		when_stopped(NULL);
	}
}

void reactors_stop(spdk_msg_fn done)
{
	when_stopped = done;
	stop_next(NULL);
}

unsigned int reactor_count(void)
{
	return count;
}

struct reactor *reactor_at(unsigned int index)
{
	return &reactors[index];
}

struct reactor *reactor_of_application(void)
{
	struct reactor *reactor = reactors;

	while (reactor->thread != spdk_thread_get_app_thread())
		reactor++;
	return reactor;
}

struct reactor *sleepy_reactor_of(const struct spdk_thread *thread)
{
	for (unsigned int i = sleepy_count; i-- > 0;) {
		if (reactors[i].thread == thread)
			return &reactors[i];
	}
	return NULL;
}

struct call {
	spdk_msg_fn function;
	void *argument;
	sem_t returned;
};

static void run_call(void *argument)
{
	struct call *call = argument;

	call->function(call->argument);
	sem_post(&call->returned);
}

void reactor_call(struct reactor *reactor, spdk_msg_fn function, void *argument)
{
	struct call call = { .function = function, .argument = argument };

	sem_init(&call.returned, 0, 0);
	pvfs_thread_send(reactor->thread, run_call, &call);
	while (sem_wait(&call.returned))
		continue;
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "reactor.h"

#include <semaphore.h>

#include "spdk/bdev.h"
#include "spdk/env.h"

static struct reactor *reactors;
static unsigned int count;
static spdk_msg_fn when_stopped;

static int poll_tasks(void *argument)
{
	struct reactor *reactor = argument;
	struct reactor_task *task, *next;
	bool busy = false;

	TAILQ_FOREACH_SAFE(task, &reactor->tasks, link, next)
		busy |= task->poll(task);
	return busy ? SPDK_POLLER_BUSY : SPDK_POLLER_IDLE;
}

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

int reactors_start(void)
{
	uint32_t core, cores = spdk_env_get_core_count();
	struct spdk_bdev_opts options;

	reactors = aligned_alloc(_Alignof(struct reactor), cores * sizeof(*reactors));
	if (!reactors)
		return -ENOMEM;
	memset(reactors, 0, cores * sizeof(*reactors));
	spdk_bdev_get_opts(&options, sizeof(options));

	SPDK_ENV_FOREACH_CORE(core) {
		struct reactor *reactor = &reactors[count];
		int rc = vhost_signaller_init(&reactor->signaller);

		if (rc)
			return rc;
		reactor->thread = thread_for(core);
		if (!reactor->thread) {
			vhost_signaller_destroy(&reactor->signaller);
			return -ENOMEM;
		}
		reactor->index = count++;
		/* SPDK deadlocks if all its bdev_ios are requests that wait to be split or passed
		 * down. */
		reactor->room = options.bdev_io_pool_size / 4 / cores;
		TAILQ_INIT(&reactor->tasks);
	}
	return 0;
}

static void stop_next(void *unused);

static void stop_polling(void *argument)
{
	struct reactor *reactor = argument;

	spdk_poller_unregister(&reactor->poller);
	vhost_signaller_destroy(&reactor->signaller);
	if (!spdk_thread_is_app_thread(NULL))
		spdk_thread_exit(reactor->thread);
	spdk_thread_send_msg(spdk_thread_get_app_thread(), stop_next, NULL);
}

static void stop_next(void *unused)
{
	if (count > 0) {
		count--;
		spdk_thread_send_msg(reactors[count].thread, stop_polling, &reactors[count]);
	} else {
		free(reactors);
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

struct reactor *reactor_acquire(void)
{
	/* From the last, because the first also answers RPCs. */
	struct reactor *best = &reactors[count - 1];

	for (unsigned int i = count - 1; i-- > 0;) {
		if (reactors[i].load < best->load)
			best = &reactors[i];
	}
	best->load++;
	return best;
}

void reactor_release(struct reactor *reactor)
{
	reactor->load--;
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
	spdk_thread_send_msg(reactor->thread, run_call, &call);
	while (sem_wait(&call.returned))
		continue;
}

/*
 * SPDK runs the newest poller first. Ours is made anew, to come before any that the task's base has
 * just registered: then a request reaches its base in the round in which it was found.
 */
bool reactor_add(struct reactor *reactor, struct reactor_task *task)
{
	struct spdk_poller *newer =
		spdk_poller_register_named(poll_tasks, reactor, 0, "pvfs_queues");

	if (!newer)
		return false;
	spdk_poller_unregister(&reactor->poller);
	reactor->poller = newer;
	TAILQ_INSERT_TAIL(&reactor->tasks, task, link);
	return true;
}

void reactor_remove(struct reactor *reactor, struct reactor_task *task)
{
	TAILQ_REMOVE(&reactor->tasks, task, link);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "pvfs/thread.h"

#include <sched.h>
#include <signal.h>

#include "spdk/env.h"
#include "spdk/thread.h"

static cpu_set_t process_cpus, shared_cpus;
_Alignas(64) atomic_uint pvfs_short_calls;
static void (*on_send)(const struct spdk_thread *thread);

/* Before main(), because DPDK then pins the first thread, and new threads would inherit that. */
__attribute__((constructor)) static void remember_process_cpus(void)
{
	sched_getaffinity(0, sizeof(process_cpus), &process_cpus);
}

void pvfs_threads_may_share_cores(void)
{
	uint32_t core;

	SPDK_ENV_FOREACH_CORE(core)
		CPU_SET(core, &shared_cpus);
}

static cpu_set_t other_cpus(void)
{
	cpu_set_t cpus = process_cpus;
	uint32_t core;

	SPDK_ENV_FOREACH_CORE(core)
		CPU_CLR(core, &cpus);
	return CPU_COUNT(&cpus) ? cpus : process_cpus;
}

void pvfs_thread_join_reactors(bool joins)
{
	static _Thread_local bool has_joined;

	if (joins == has_joined || !CPU_COUNT(&shared_cpus))
		return;

	cpu_set_t cpus = joins ? shared_cpus : other_cpus();

	has_joined = joins;
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

int pvfs_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
	cpu_set_t cpus = other_cpus();
	pthread_attr_t attributes;
	sigset_t blocked;

	sigemptyset(&blocked);
	sigaddset(&blocked, SIGINT);
	sigaddset(&blocked, SIGTERM);

	pthread_attr_init(&attributes);
	pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus);
	pthread_attr_setsigmask_np(&attributes, &blocked);
	int rc = pthread_create(thread, &attributes, run, argument);

	pthread_attr_destroy(&attributes);
	if (rc == 0)
		pthread_setname_np(*thread, name);
	return -rc;
}

void pvfs_thread_on_send(void (*wake)(const struct spdk_thread *thread))
{
	on_send = wake;
}

/*
 * In DPDK's rings each sender spins until all that came before it have finished. Threads that share
 * a core then spin away whole time slices behind one that was preempted, and hundreds of them
 * hardly move again. So they wait here, asleep.
 */
void pvfs_thread_send(const struct spdk_thread *thread, void (*run)(void *), void *argument)
{
	static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
	bool may_sleep = !spdk_get_thread();

	if (may_sleep)
		pthread_mutex_lock(&turn);
	spdk_thread_send_msg(thread, run, argument);
	if (may_sleep)
		pthread_mutex_unlock(&turn);
	if (on_send)
		on_send(thread);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "crew.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#define WATCH_NS 1000000
#define WATCHES_BEFORE_DOZING 20
#define STACK_BYTES (512 << 10)

static void (*lead)(void *scratch);
static size_t scratch_size;

/* Odd while the leader is out. Whoever makes it even again has the lead. */
static _Atomic uint64_t turn = 1;
static atomic_bool dozing;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t alarm = PTHREAD_COND_INITIALIZER, vacancy = PTHREAD_COND_INITIALIZER;
static uint64_t offered_turn = 1;
static unsigned int unborn, waiting;
static bool has_standby;

uint64_t crew_step_out(bool slow)
{
	/* Sequentially consistent: the standby writes `dozing` and then reads this. */
	uint64_t ticket = ++turn;

	if (slow || dozing) {
		pthread_mutex_lock(&lock);
		offered_turn = slow ? ticket : 0;
		dozing = false;
		pthread_mutex_unlock(&lock);
		pthread_cond_signal(&alarm);
	}
	return ticket;
}

bool crew_step_in(uint64_t ticket)
{
	return atomic_compare_exchange_strong(&turn, &ticket, ticket + 1);
}

/* Returns false if it was cut short. */
static bool wait_one_watch(void)
{
	struct timespec until;

	clock_gettime(CLOCK_MONOTONIC, &until);
	until.tv_sec += (until.tv_nsec + WATCH_NS) / 1000000000;
	until.tv_nsec = (until.tv_nsec + WATCH_NS) % 1000000000;
	return pthread_cond_clockwait(&alarm, &lock, CLOCK_MONOTONIC, &until) == ETIMEDOUT;
}

/* Under the lock. Returns with the lead. */
static void stand_by(void)
{
	uint64_t overdue = 0;

	for (unsigned int quiet = 0;;) {
		uint64_t now = turn;

		if (now % 2 && (now == overdue || now == offered_turn) && crew_step_in(now))
			return;
		quiet = now == overdue ? quiet + 1 : 0;
		if (quiet < WATCHES_BEFORE_DOZING) {
			overdue = wait_one_watch() ? now : 0;
			continue;
		}
		dozing = true;
		while (dozing && turn == now)
			pthread_cond_wait(&alarm, &lock);
		dozing = false;
	}
}

static void *work(void *scratch);

static int add_thread(void)
{
	void *scratch = malloc(scratch_size);
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);

	int rc = scratch ? -pthread_create(&thread, &attributes, work, scratch) : -ENOMEM;

	pthread_attr_destroy(&attributes);
	if (rc)
		free(scratch);
	unborn -= !rc;
	return rc;
}

static void *work(void *scratch)
{
	for (;;) {
		pthread_mutex_lock(&lock);
		for (waiting++; has_standby;)
			pthread_cond_wait(&vacancy, &lock);
		waiting--;
		has_standby = true;
		stand_by();
		has_standby = false;
		if (waiting)
			pthread_cond_signal(&vacancy);
		else if (unborn)
			add_thread();
		pthread_mutex_unlock(&lock);
		lead(scratch);
	}
	return NULL;
}

int crew_start(void (*leader)(void *scratch), size_t size, unsigned int helpers)
{
	lead = leader;
	scratch_size = size;
	unborn = helpers + 1;
	pthread_mutex_lock(&lock);

	int rc = add_thread();

	pthread_mutex_unlock(&lock);
	return rc;
}

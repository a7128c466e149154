/* SPDX-License-Identifier: BSD-3-Clause */
#include "fiber.h"

#include <stdatomic.h>
#include <ucontext.h>

#include "pvfs/thread.h"
#include "pvfs/volume.h"
#include "spdk/env.h"
#include "spdk/thread.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define __sanitizer_start_switch_fiber(...)
#define __sanitizer_finish_switch_fiber(...)
#define ASAN_UNPOISON_MEMORY_REGION(...)
#endif

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#else
#define __tsan_create_fiber(...) NULL
#define __tsan_get_current_fiber() NULL
#define __tsan_switch_to_fiber(...)
#define __tsan_destroy_fiber(...)
#endif

#define STACK_BYTES (UINT64_C(1) << 20)
#define TURNS_PER_SECOND 20000

struct fiber {
	ucontext_t context, reactor;
	void (*run)(void *);
	void *argument;
	void *stack;
	bool finished;
	/* For the sanitizers, which must be told of each change of stack. */
	const void *reactor_stack;
	size_t reactor_stack_bytes;
	void *own_frames, *reactor_frames;
	void *own_thread, *reactor_thread;
};

static struct fiber *current;
static atomic_uint steps;
static uint64_t turn_began_tick, longest_turn_ticks;

unsigned int pvfs_management_steps(void)
{
	return steps;
}

void management_step(void)
{
	atomic_store_explicit(&steps, steps + 1, memory_order_relaxed);
}

/* Always by message, so that a fiber never runs inside one of SPDK's callbacks. */
static void resume(void *argument)
{
	struct fiber *fiber = current = argument;

	management_step();
	turn_began_tick = spdk_get_ticks();
	__sanitizer_start_switch_fiber(&fiber->reactor_frames, fiber->stack, STACK_BYTES);
	fiber->reactor_thread = __tsan_get_current_fiber();
	__tsan_switch_to_fiber(fiber->own_thread, 0);
	swapcontext(&fiber->reactor, &fiber->context);
	__sanitizer_finish_switch_fiber(fiber->reactor_frames, NULL, NULL);
	current = NULL;

	uint64_t ticks = spdk_get_ticks() - turn_began_tick;

	if (ticks > longest_turn_ticks)
		longest_turn_ticks = ticks;

	if (fiber->finished) {
		ASAN_UNPOISON_MEMORY_REGION(fiber->stack, STACK_BYTES);
		__tsan_destroy_fiber(fiber->own_thread);
		munmap(fiber->stack, STACK_BYTES);
		free(fiber);
	}
}

static void suspend(struct fiber *fiber)
{
	__sanitizer_start_switch_fiber(fiber->finished ? NULL : &fiber->own_frames,
				       fiber->reactor_stack, fiber->reactor_stack_bytes);
	__tsan_switch_to_fiber(fiber->reactor_thread, 0);
	swapcontext(&fiber->context, &fiber->reactor);
	__sanitizer_finish_switch_fiber(fiber->own_frames, NULL, NULL);
}

static void enter(void)
{
	struct fiber *fiber = current;

	__sanitizer_finish_switch_fiber(NULL, &fiber->reactor_stack, &fiber->reactor_stack_bytes);
	fiber->run(fiber->argument);
	fiber->finished = true;
	suspend(fiber);
}

static void prepare(struct fiber *fiber)
{
	getcontext(&fiber->context);
	fiber->context.uc_stack = (stack_t){ .ss_sp = fiber->stack, .ss_size = STACK_BYTES };
	makecontext(&fiber->context, enter, 0);
}

int fiber_start(void (*run)(void *), void *argument)
{
	struct fiber *fiber = calloc(1, sizeof(*fiber));
	void *stack = !fiber ? MAP_FAILED :
			       mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);

	if (stack == MAP_FAILED) {
		free(fiber);
		return -ENOMEM;
	}
	mprotect(stack, (size_t)getpagesize(), PROT_NONE);
	fiber->stack = stack;
	fiber->own_thread = __tsan_create_fiber(0);
	fiber->run = run;
	fiber->argument = argument;
	prepare(fiber);
	pvfs_thread_send(spdk_thread_get_app_thread(), resume, fiber);
	return 0;
}

void waiter_done(void *argument, int result)
{
	struct waiter *waiter = argument;

	if (waiter->done)
		return;
	waiter->done = true;
	waiter->result = result;
	if (waiter->fiber)
		pvfs_thread_send(spdk_thread_get_app_thread(), resume, waiter->fiber);
}

int waiter_wait(struct waiter *waiter)
{
	if (!waiter->done) {
		waiter->fiber = current;
		suspend(current);
	}
	waiter->fiber = NULL;
	waiter->done = false;
	return waiter->result;
}

static int time_is_up(void *waiter)
{
	waiter_done(waiter, -ETIMEDOUT);
	return SPDK_POLLER_BUSY;
}

int waiter_wait_for(struct waiter *waiter, uint64_t microseconds)
{
	struct spdk_poller *timer = SPDK_POLLER_REGISTER(time_is_up, waiter, microseconds);
	int result = waiter_wait(waiter);

	spdk_poller_unregister(&timer);
	return result;
}

uint64_t fiber_take_longest_turn_us(void)
{
	uint64_t microseconds = longest_turn_ticks / (spdk_get_ticks_hz() / 1000000);

	longest_turn_ticks = 0;
	return microseconds;
}

void fiber_sleep(uint64_t microseconds)
{
	waiter_wait_for(&(struct waiter){ 0 }, microseconds);
}

void fiber_pace(void)
{
	if (!current || spdk_get_ticks() - turn_began_tick < spdk_get_ticks_hz() / TURNS_PER_SECOND)
		return;
	pvfs_thread_send(spdk_thread_get_app_thread(), resume, current);
	suspend(current);
}

struct offload {
	int (*function)(void *);
	void *argument;
	int result;
	struct waiter waiter;
};

static void offload_ended(void *argument)
{
	struct offload *offload = argument;

	waiter_done(&offload->waiter, offload->result);
}

static void *run_offload(void *argument)
{
	struct offload *offload = argument;

	offload->result = offload->function(offload->argument);
	pvfs_thread_send(spdk_thread_get_app_thread(), offload_ended, offload);
	return NULL;
}

int fiber_offload(int (*function)(void *), void *argument)
{
	struct offload offload = { .function = function, .argument = argument };
	pthread_t thread;
	int rc = pvfs_thread_start(&thread, "pvfs-task", run_offload, &offload);

	if (rc)
		return rc;
	rc = waiter_wait(&offload.waiter);
	pthread_join(thread, NULL);
	return rc;
}

void fiber_lock_init(struct fiber_lock *lock)
{
	lock->held = false;
	STAILQ_INIT(&lock->waiters);
}

void fiber_lock(struct fiber_lock *lock)
{
	struct waiter turn = { 0 };

	if (lock->held) {
		STAILQ_INSERT_TAIL(&lock->waiters, &turn, link);
		waiter_wait(&turn);
	}
	lock->held = true;
}

void fiber_unlock(struct fiber_lock *lock)
{
	struct waiter *next = STAILQ_FIRST(&lock->waiters);

	lock->held = next != NULL;
	if (next) {
		STAILQ_REMOVE_HEAD(&lock->waiters, link);
		waiter_done(next, 0);
	}
}

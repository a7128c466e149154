/* SPDX-License-Identifier: BSD-3-Clause */
/* The SPDK thread on each reserved core, and the guest queues that it polls. */
#pragma once

#include <stdatomic.h>

#include "event.h"
#include "ring.h"
#include "sleep.h"
#include "spdk/queue.h"
#include "spdk/thread.h"
#include "spdk/util.h"

/* In one round. Or a device that is held to a few requests would wait for a look at every ring. */
#define ROUND_RINGS 32

enum task_state {
	TASK_WORKED,
	TASK_WAITS, /* for something other than its ring */
	TASK_IDLE,  /* until its ring has a request */
	TASK_GONE,  /* it has removed itself, and may be freed already */
};

/* A ring that a reactor polls. Its owner sets the first three. */
struct reactor_task {
	enum task_state (*poll)(struct reactor_task *task);
	struct ring *ring;
	int kick_fd;

	unsigned int slot; /* while it rests */
	bool resting, heard;
	uint64_t active_tick;
	TAILQ_ENTRY(reactor_task) link;
};

struct resting_ring {
	struct ring_watch watch;
	struct reactor_task *task;
};

/* Other threads read `index`, `numa_node` and `thread`, and count in `load`. The rest is the
 * reactor's. */
struct reactor {
	TAILQ_HEAD(, reactor_task) tasks; /* those that do not rest */
	int room;			  /* how many more requests its queues may start */
	unsigned int resting_count, next_look, look_shift;
	unsigned int turns;    /* grows whenever a ring has had work */
	bool has_waiting_task; /* in the last round */
	uint64_t look_tick, rest_ticks;
	struct resting_ring *resting;
	struct spdk_thread *thread;
	struct sleep sleep;

	struct vhost_signaller signaller;
	struct spdk_poller *poller, *timer;
	unsigned int index, task_count;
	int32_t numa_node;
	atomic_uint load;
} __attribute__((aligned(SPDK_CACHE_LINE_SIZE)));

/* For the application thread. `done` runs there too. The time is --idle-sleep's. */
int reactors_start(unsigned int sleep_after_ms);
void reactors_stop(spdk_msg_fn done);

unsigned int reactor_count(void);
struct reactor *reactor_at(unsigned int index);
struct reactor *reactor_of_application(void);
/* For any thread. NULL unless that thread is a reactor's, and may sleep. */
struct reactor *sleepy_reactor_of(const struct spdk_thread *thread);

/* Runs `function` on the reactor, and waits for it. Never for an SPDK thread to call. */
void reactor_call(struct reactor *reactor, spdk_msg_fn function, void *argument);

/* polling.c, on the reactor. A task removes itself while it is polled, so it is roused first. */
void reactor_start_polling(void *reactor);
bool reactor_add(struct reactor *reactor, struct reactor_task *task);
void reactor_rouse(struct reactor *reactor, struct reactor_task *task);
void reactor_remove(struct reactor *reactor, struct reactor_task *task);

/* Looks at the next so many resting rings, and ends the rest of those that have requests. */
void reactor_look(struct reactor *reactor, uint64_t count);

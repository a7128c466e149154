/* SPDX-License-Identifier: BSD-3-Clause */
/* The SPDK thread on each reserved core, and the guest queues that it polls. */
#pragma once

#include <stdatomic.h>

#include "event.h"
#include "spdk/queue.h"
#include "spdk/thread.h"
#include "spdk/util.h"

/* Something that a reactor polls. Its function returns whether it found work. */
struct reactor_task {
	bool (*poll)(struct reactor_task *task);
	TAILQ_ENTRY(reactor_task) link;
};

/* Other threads read `index` and `thread`, and count in `load`. The rest is the reactor's. */
struct reactor {
	TAILQ_HEAD(, reactor_task) tasks;
	unsigned int room; /* how many more requests its queues may start */
	struct vhost_signaller signaller;
	struct spdk_poller *poller;
	struct spdk_thread *thread;
	unsigned int index;
	atomic_uint load;
} __attribute__((aligned(SPDK_CACHE_LINE_SIZE)));

/* For the application thread. `done` runs there too. */
int reactors_start(void);
void reactors_stop(spdk_msg_fn done);

unsigned int reactor_count(void);
struct reactor *reactor_at(unsigned int index);

/* The reactor with the fewest queues, counting one more until reactor_release(). */
struct reactor *reactor_acquire(void);
void reactor_release(struct reactor *reactor);

/* Runs `function` on the reactor, and waits for it. Never for an SPDK thread to call. */
void reactor_call(struct reactor *reactor, spdk_msg_fn function, void *argument);

/* On the reactor. A task may remove itself while it is polled. */
bool reactor_add(struct reactor *reactor, struct reactor_task *task);
void reactor_remove(struct reactor *reactor, struct reactor_task *task);

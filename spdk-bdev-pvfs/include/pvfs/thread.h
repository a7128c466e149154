/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/*
 * Starts a thread for work that blocks. It takes no signals, and keeps off the reactors' cores
 * if the process may use any other. Returns 0 or a negative errno.
 */
int pvfs_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/*
 * A thread that a reactor waits for is quickest on that reactor's core: any other may be asleep, or
 * busy with a vCPU. But a poller keeps its core for a whole time slice, unless it yields.
 *
 * A program calls this if its reactors yield in each round in which `pvfs_short_calls` is not 0.
 */
void pvfs_threads_may_share_cores(void);
extern atomic_uint pvfs_short_calls;

/* After that, moves the calling thread onto the reactors' cores, or off them again. */
void pvfs_thread_join_reactors(bool joins);

struct spdk_thread;

/* For a program whose SPDK threads sleep. It is called after each message, by the sender. */
void pvfs_thread_on_send(void (*wake)(const struct spdk_thread *thread));

/* spdk_thread_send_msg(), for callers that may not be on that thread, or on any of SPDK's. */
void pvfs_thread_send(const struct spdk_thread *thread, void (*run)(void *), void *argument);

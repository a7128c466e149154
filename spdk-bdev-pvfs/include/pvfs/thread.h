/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include <pthread.h>

/*
 * Starts a thread for work that blocks. It takes no signals, and keeps off the reactors' cores
 * if the process may use any other. Returns 0 or a negative errno.
 */
int pvfs_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

struct spdk_thread;

/* spdk_thread_send_msg(), for callers that may not be on an SPDK thread. */
void pvfs_thread_send(const struct spdk_thread *thread, void (*run)(void *), void *argument);

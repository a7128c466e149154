/* SPDX-License-Identifier: BSD-3-Clause */
/* The files and directories that the guest has open. Any thread may call these. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "nodes.h"

/* Who has a lock, as far as the guest's requests tell. */
struct lock_holder {
	bool is_flock;
	uint64_t owner; /* of fcntl locks */
	uint32_t task;	/* the guest's thread that is expected to release it, or 0 */
	bool inherited; /* that thread opened the file, and another took the lock and left */
};

struct handle {
	uint64_t id;
	int fd;
	int flags;	   /* as it was opened */
	struct node *node; /* held */
	atomic_uint references;
	atomic_bool lacks_nowait; /* its file system cannot say that a read would wait */
	pthread_mutex_t listing;  /* guards a directory's position */
	uint32_t opener;	  /* the guest's thread */

	/* The rest is locks.c's. */
	bool has_flock, flock_is_exclusive;
	struct lock_holder flock_holder;
	LIST_ENTRY(handle) flock_link;
};

/* Open files, and the owners of locks, draw on one allowance of descriptors. */
void handles_start(unsigned int descriptors);
bool descriptors_take(unsigned int count);
void descriptors_give_back(unsigned int count);

/* Takes `fd` in every case. */
int handle_add(struct node *node, int fd, int flags, uint32_t opener, uint64_t *id);

/* NULL, or a handle that lasts until handle_put(). */
struct handle *handle_get(uint64_t id);
void handle_put(struct handle *handle);

/* Whoever has got it may still use it. */
void handle_close(uint64_t id);
void handles_close_all(void);

uint32_t handles_count(void);

/* SPDX-License-Identifier: BSD-3-Clause */
/* How much the guest uses each file system that is mounted within the share. Under nodes_lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct mount_use {
	uint32_t holds; /* of its nodes */
	uint32_t idle;	/* nodes that have a descriptor, and are not held */
	bool was_used;	/* since the last mount_use_end_period() */

	/* The rest is mount_use.c's. */
	uint64_t id;
	uint32_t references;
	LIST_ENTRY(mount_use) link;
};

/* NULL if memory is short. */
struct mount_use *mount_use_get(uint64_t id);
/* It takes NULL too. */
void mount_use_put(struct mount_use *mount);

/* Whether only our idle descriptors keep it busy. */
static inline bool mount_use_is_over(const struct mount_use *mount)
{
	return mount && mount->idle && !mount->holds && !mount->was_used;
}

/* Whether that is so of any. */
bool mount_use_any_is_over(void);

/* Clears `was_used`. Returns whether any mount that is not held has idle descriptors. */
bool mount_use_end_period(void);

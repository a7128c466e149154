/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The guest's flock and fcntl locks, taken on the host's files, where all others see them.
 *
 * A flock is taken by the handle's own descriptor. Each owner of fcntl locks has an open file
 * description of its own, and OFD locks on that.
 */
#pragma once

#include <linux/fuse.h>

#include "handles.h"

#define SHARE_MAX_LOCKED_RANGES 65536

/* `task` has closed a descriptor of this handle, which ends its `owner`'s locks on the file. */
void locks_note_close(struct handle *handle, uint64_t owner, uint32_t task);

/* Linux sends no unlock for an OFD lock: it ends with the handle that it was taken by. */
void locks_drop_handle(struct handle *handle);

/* Visits the holders in this guest that are in the way of `wanted`. It may call none of these. */
void locks_each_blocker(const struct handle *handle, const struct fuse_lk_in *wanted,
			void (*visit)(const struct lock_holder *holder, void *context),
			void *context);

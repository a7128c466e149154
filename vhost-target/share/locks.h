/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The guest's flock and fcntl locks, taken on the host's files, where all others see them.
 *
 * Each owner of fcntl locks has an open file description of its own, and OFD locks on that.
 */
#pragma once

#include "handles.h"

#define SHARE_MAX_LOCKED_RANGES 65536

/* The owner has closed one of its descriptors of this file. */
void locks_drop_owner(struct node *node, uint64_t owner);

/* Linux sends no unlock for an OFD lock: it ends with the handle that it was taken by. */
void locks_drop_handle(const struct handle *handle);

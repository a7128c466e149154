/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Cycles among this guest's waits for locks. The host finds none among flock and OFD locks, and the
 * stock driver cannot interrupt a waiter, even to kill it. Any thread may call these.
 *
 * A cycle of fcntl owners is certain, and is broken at once. A flock or OFD lock belongs to an open
 * file, so we can only presume which task will release it. Such a cycle is broken once it has
 * lasted.
 */
#pragma once

#include "dispatch.h"

/* After each try of a SETLKW that found the lock taken. True if the request must give up. */
bool deadlocks_note_wait(const struct request *request);

/* Request `unique` waits no longer, if it ever did. */
void deadlocks_end_wait(uint64_t unique);

/* Before a handle is freed. */
void deadlocks_drop_handle(const struct handle *handle);

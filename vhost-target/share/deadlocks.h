/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Circles of waiting among this guest's owners of fcntl locks. The host finds none among OFD locks,
 * and a stock guest could not even kill the waiters. Any thread may call these.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* After each try of request `unique` that `blocker` was in the way of. True if it must give up. */
bool deadlocks_note(uint64_t owner, uint64_t unique, uint64_t blocker);

/* The owner waits no longer. */
void deadlocks_clear(uint64_t owner);

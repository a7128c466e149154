/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Outliving a client that shrinks the file behind its memory, or whose hugepages run out.
 *
 * Touching such a page raises SIGBUS. For a guarded mapping, the handler puts zeros of our own in
 * its place and sets a flag; the access then goes on. So check the flag after reading and before
 * trusting what was read.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct fault_guard;

/* NULL if out of memory. `lost` must outlive the guard. */
struct fault_guard *fault_guard_add(void *mapping, size_t size, atomic_bool *lost);

/* The handler first calls `mend`, which returns whether the access can now succeed as it is. */
typedef bool fault_mender(void *context, void *address);
struct fault_guard *fault_guard_add_mending(void *mapping, size_t size, atomic_bool *lost,
					    fault_mender *mend, void *context);

/* Before the mapping is unmapped. */
void fault_guard_remove(struct fault_guard *guard);

/* Whether the file's first `size` bytes are memory that cannot vanish, and so need no guard. */
bool fault_is_impossible(int fd, uint64_t size);

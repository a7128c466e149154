/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The server's threads. One of them leads: it owns the rings, and carries out each request on the
 * spot, since handing it to another thread would take longer than most requests do.
 *
 * Any system call may turn out slow, though. So the leader steps out around it, and a second thread
 * stands by. If that finds the leader out for the same call twice, a millisecond apart, it takes
 * the lead, and the next one stands by.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * `lead` returns when its thread has lost the lead. Each thread gives it `scratch_size` bytes of
 * its own. There are at most `helpers` threads beside the first.
 */
int crew_start(void (*lead)(void *scratch), size_t scratch_size, unsigned int helpers);

/* With `slow`, the lead is offered at once. */
uint64_t crew_step_out(bool slow);

/* False if another thread has the lead now. */
bool crew_step_in(uint64_t ticket);

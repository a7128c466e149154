/* SPDX-License-Identifier: BSD-3-Clause */
/* Writing a mirror's state to its labels and its witness. For fibers that hold its lock. */
#pragma once

#include "state.h"

/*
 * Lets go of members that were given up, and writes what has changed. With `is_new`, the label in
 * memory has too. A member that fails is given up, so an error is the last one's.
 */
int keeper_record(struct mirror *mirror, bool is_new);

/* Writes both copies of the label in memory, to one member. */
int keeper_write_label(struct mirror *mirror, struct member *member);
int keeper_flush(struct mirror *mirror);

/* Unmarks the regions that have not been written since the last sweep. */
int keeper_sweep(struct mirror *mirror);

/* The work of its two workers. They take the lock. */
void keeper_work(void *mirror);
void sweeper_work(void *mirror);

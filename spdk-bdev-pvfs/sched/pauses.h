/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Tells a device's own pauses from its queue. Behind a queue, other requests keep ending. In a
 * pause none does, and holding work back would have gained nothing. Writes and discards can cause
 * pauses, so after those none counts as the device's own. For any thread: a lost update only blurs
 * it.
 */
#pragma once

#include <stdatomic.h>

#include "pvfs/request.h"

struct pauses {
	_Atomic uint64_t last_end_ns, usual_gap_ns, changed_ns;
	_Atomic uint64_t from_ns, until_ns; /* of the latest one */
};

/* Bounded work has gone to the device. */
void pauses_note_start(struct pauses *pauses, enum pvfs_op op, uint64_t now_ns);
void pauses_note_end(struct pauses *pauses, uint64_t now_ns);

/* How long the device has paused since then. */
uint64_t pauses_since(const struct pauses *pauses, uint64_t since_ns);

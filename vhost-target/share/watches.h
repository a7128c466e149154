/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A watch on each file that the guest has cached, which moves the file's versions when the host
 * reports a change. Any thread may call these.
 *
 * The host reports no write through a mapping. It does report each open, and a mapping keeps its
 * file open. So a watch also records whether the file has been opened since it was last found to
 * have no writer: see writers.h.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "file_identity.h"

/* A part of each node, which starts as zeros. */
struct watch_slot {
	struct watch *watch;
};

struct watch_state {
	uint64_t serial; /* rises with each new watch; 0 if the file has none */
	uint64_t opens;	 /* for watches_note_no_writer() */
	bool may_have_writer;
	bool was_just_opened; /* by another process, which may well open it again */
};

/* Returns the descriptor to poll, or an error. Until then no file gets a watch. */
int watches_start(void);

/* Watches the file if it can. `fd` is the node's. */
struct watch_state watches_add(struct watch_slot *slot, uint64_t node, int fd,
			       const struct file_key *key, mode_t type);
struct watch_state watches_state(const struct watch_slot *slot);

bool watches_have_room(unsigned int more);

/* No watch that is added from now on has so low a serial. */
uint64_t watches_last_serial(void);

/* The file had no writer at some time after `state` was read. */
void watches_note_no_writer(const struct watch_slot *slot, struct watch_state state);

/* Records the attributes that the guest is given, and tells whether others are different. */
void watches_note_status(const struct watch_slot *slot, const struct statx *status);
bool watches_status_differs(const struct watch_slot *slot, const struct statx *status);

/* The node is about to be freed. `fd` may be -1. */
void watches_remove(struct watch_slot *slot, int fd);

/* Ends all watches, and the lifetimes that depend on them. */
void watches_remove_all(void);

/* Once it returns, the versions show each change that the host had reported when it was called. */
void watches_read_events(void);

/*
 * Some events only raise a doubt: an open, a read, or a write of our own. Those nodes are queued,
 * to be looked at a while later. The first of these gives the oldest that is due by `now_ns`, or 0.
 */
uint64_t watches_take_doubtful(uint64_t now_ns);
void watches_wait_for_doubtful(void);

/* Whether the thread that looks at them is held up. */
bool watches_are_overdue(void);

/* By this time, all that are queued now are due. */
uint64_t watches_all_due_ns(void);

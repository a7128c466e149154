/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The blocks that a volume's guest has changed behind a copy of it. A guest that gets too far ahead
 * is made to wait, by its disk's `is_held`, so the copy always catches up. For the application
 * thread.
 */
#pragma once

#include "map/changes.h"
#include "state.h"

struct follower {
	struct pool_disk *disk;
	uint64_t next_leaf; /* changes from here on are not noted, since the copy has yet to come */
	uint64_t blocks;    /* that are noted */
	uint64_t limit;	    /* of those, at which the guest waits */
	struct block_set **sets;   /* by leaf */
	ARRAY_OF(uint64_t) leaves; /* that have a set */
};

/* For a fiber. No change escapes it from then on. */
void follower_start(struct follower *follower, struct pool *pool, struct pool_disk *disk);
/* Also for one that is all zeros. */
void follower_stop(struct follower *follower);

void follower_set_limit(struct follower *follower, uint64_t limit);

/* After a change within one leaf has ended, well or not. */
void follower_note(struct follower *follower, uint64_t offset, uint64_t length);

/* For a leaf that the caller has taken out of `leaves`: gives its set, and forgets that. */
void follower_take(struct follower *follower, uint64_t leaf, struct block_set *set);

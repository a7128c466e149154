/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Knowing what a volume has changed since a backup, without keeping the old data.
 *
 * A mark names a generation, and the blocks of later ones have changed. But a block is overwritten
 * in place, so its data could change and its record be lost. Two rules prevent that:
 *
 * 1. The record enters the journal before the data is written. That is enough for a kill.
 * 2. Before that, the leaf's own generation is durably later than the mark's. After a power cut,
 *    any block of such a leaf may have changed, and no block of another.
 */
#pragma once

#include "map/changes.h"
#include "state.h"

/* The records that one write may need. */
#define TRACKING_BYTES ((BLOCKS_PER_CLUSTER + 1) * sizeof(struct change_record))

/* All of a guest's changes are recorded by this. It needs log_has_room() first. */
void tracking_record_change(struct pool_disk *disk, uint64_t offset, uint64_t length,
			    uint64_t place);

/*
 * Keeps both rules for whole blocks of one cluster, which are to be written to a place that the
 * volume has. Gives -EAGAIN while it waits for a commit.
 */
int tracking_before_overwrite(struct pool_disk *disk, uint64_t offset, uint64_t length,
			      uint64_t place);

/* Adds a mark. Of those that went with the same `since`, only that one itself stays. */
void tracking_add_mark(struct disk_entry *entry, struct mark mark);

/* Whether neither a power cut nor later marks have blurred what a volume has changed since. */
bool tracking_is_exact(const struct pool *pool, const struct map *map, const struct mark *mark);

/* The blocks with data that have, or may have, changed since the mark. */
void tracking_changes(const struct pool *pool, const struct map *map, const struct mark *mark,
		      uint64_t leaf, struct block_set *set);

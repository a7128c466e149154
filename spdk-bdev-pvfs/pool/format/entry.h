/* SPDX-License-Identifier: BSD-3-Clause */
/* What a pool knows of a disk besides its map, and that as a record. */
#pragma once

#include "records.h"

struct disk_entry {
	struct spdk_uuid uuid;
	struct spdk_uuid target; /* the pool that a volume is leaving for */
	uint64_t size;
	uint64_t created; /* Unix time */
	uint64_t instant; /* random, and the same for snapshots that were taken together */
	uint64_t move;	  /* the id of a volume's latest move, or 0 */
	/* Added to the pool's disk sequence, so that a guest sees no change in it at a move. */
	uint64_t sequence_offset;
	uint32_t block_size;
	enum disk_kind kind;
	enum disk_state state;
	bool thin, read_only;
	uint8_t mark_count;
	struct mark marks[MAX_MARKS]; /* the latest first */
	char name[PVFS_NAME_MAX + 1];
	char vm[PVFS_VM_NAME_MAX + 1];
	char origin[ORIGIN_MAX + 1]; /* a snapshot's volume, or a clone's VOLUME@SNAPSHOT */
};

size_t entry_record_bytes(const struct disk_entry *entry);
/* A record that makes a disk with that entry, or describes it anew. */
void entry_write(struct disk_record *record, uint32_t id, const struct disk_entry *entry);
/* False unless it is valid. */
bool entry_read(const struct disk_record *record, struct disk_entry *entry);
bool entry_is_valid(const struct disk_entry *entry);

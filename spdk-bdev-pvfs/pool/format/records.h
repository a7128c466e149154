/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The records of a pool's checkpoint, log and journal, as bytes: see docs/formats.md.
 * They lie at any alignment, so copy one before reading it.
 */
#pragma once

#include "pvfs/volume.h"

enum record_type {
	RECORD_DISK = 1,
	RECORD_DELETE,
	RECORD_CHANGE,
	RECORD_MOVE,
	RECORD_NODE, /* only in a checkpoint; its bytes are those of map/saving.h */
	RECORD_ROLLBACK,
};

struct record {
	uint16_t type;
	uint16_t size; /* with these four bytes */
};

enum disk_kind { DISK_VOLUME = 1, DISK_SNAPSHOT };

/* What the pool's next opening does with a disk. */
enum disk_state {
	DISK_WHOLE,
	DISK_DRAFT,    /* half made, half deleted or only lent: it is deleted */
	DISK_ARRIVING, /* a moved snapshot: it is whole if its volume is, and otherwise deleted */
	DISK_LEAVING,  /* a volume that waits to learn whether its copy in `target` is whole */
	DISK_WIPING,   /* it is overwritten, and then deleted */
};

#define MAX_MARKS 8
#define ORIGIN_MAX (2 * PVFS_NAME_MAX + 1)

/* A volume's state at one backup, by which the next knows what has changed. */
struct mark {
	uint64_t id;	/* random, and never 0 */
	uint64_t since; /* the mark of the backup before, or 0 */
	uint32_t generation;
	uint32_t losses; /* the header's */
};

/* Makes a volume or a snapshot, or describes anew one that exists. */
struct disk_record {
	struct record record;
	uint32_t disk;
	uint32_t source; /* in a log: the disk whose map a new one shares, or 0 */
	uint32_t family, parent, generation; /* in a checkpoint, */
	uint32_t root;			     /* like the number of its map's root */
	uint32_t block_size;
	struct spdk_uuid uuid, target;
	uint64_t size, created, instant, move, sequence_offset;
	uint8_t kind, thin, read_only, state, mark_count;
	/* Its marks; then its name, its VM and its origin, each with a NUL. There the record ends.
	 */
	char rest[MAX_MARKS * sizeof(struct mark) + PVFS_NAME_MAX + PVFS_VM_NAME_MAX + ORIGIN_MAX +
		  3];
};

struct delete_record {
	struct record record;
	uint32_t disk;
};

/* A volume has that snapshot's map again, and no marks. */
struct rollback_record {
	struct record record;
	uint32_t disk, snapshot;
};

/*
 * A range of a volume, within one leaf, now lies from `place` on; or with 0, is zeros. Without a
 * length, it says only that the leaf is about to change.
 */
struct change_record {
	struct record record;
	uint32_t disk;
	uint64_t offset, length, place;
};

/* What all the disks of a family had of a cluster in one place is now in another. */
struct move_record {
	struct record record;
	uint32_t family;
	uint64_t cluster, from, to;
};

/* Any but a node. */
union any_record {
	struct record record;
	struct disk_record disk;
	struct delete_record delete;
	struct change_record change;
	struct move_record move;
	struct rollback_record rollback;
};

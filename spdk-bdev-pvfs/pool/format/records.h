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
};

struct record {
	uint16_t type;
	uint16_t size; /* with these four bytes */
};

enum disk_kind { DISK_VOLUME = 1, DISK_SNAPSHOT };

/* Makes a volume or a snapshot, or describes anew one that exists. */
struct disk_record {
	struct record record;
	uint32_t disk;
	uint32_t source; /* in a log: the disk whose map a new one shares, or 0 */
	uint32_t family, parent, generation; /* in a checkpoint, */
	uint32_t root;			     /* like the number of its map's root */
	uint32_t block_size;
	struct spdk_uuid uuid;
	uint64_t size, created;
	uint8_t kind, thin, read_only, draft;
	/* Its name, its VM and its origin, each with a NUL. The record ends after them. */
	char names[2 * (PVFS_NAME_MAX + 1) + PVFS_VM_NAME_MAX + 1];
};

struct delete_record {
	struct record record;
	uint32_t disk;
};

/* A range of a volume, within one leaf, now lies from `place` on; or with 0, is zeros. */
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
};

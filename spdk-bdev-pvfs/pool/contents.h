/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a pool holds: its *disks*, which are its volumes and snapshots, and their maps. Records are
 * the only way to change it, so that reading them again gives the same.
 *
 * For the application thread. Reactors read only what is atomic, and look up in maps.
 */
#pragma once

#include "format/entry.h"
#include "io/layer.h"
#include "map/compaction.h"
#include "map/saving.h"

#define POOL_MAX_DISKS 16384

/* The disks that descend from one volume. Only they can share places. */
struct family {
	uint32_t id;
	uint32_t references; /* its disks, deleted ones too, and whoever else holds it */
	TAILQ_HEAD(, pool_disk) disks;
	/* A bit for each leaf in which compaction may find work. */
	ARRAY_OF(uint64_t) marked;
	uint64_t marked_count;
	unsigned int wiping; /* disks, whose data must stay where it is */
	LIST_ENTRY(family) link;
};

struct pool_disk {
	struct map map;
	atomic_bool is_frozen;		/* for a snapshot: changes wait */
	atomic_bool is_followed;	/* by `follower`, so every write takes a claim */
	atomic_bool is_held;		/* the follower is behind, so new changes should wait */
	_Atomic uint64_t changed_until; /* the journal's position after its last record */
	struct layer layer;		/* of a volume that is served */
	struct pool *pool;

	uint32_t id;
	uint32_t parent; /* the snapshot that last had its whole map, or 0 */
	struct family *family;
	struct disk_entry entry;
	unsigned int claims, new_places; /* see request.h */
	struct follower *follower;	 /* see follower.h */
	bool is_second;			 /* the catalog has another disk with its UUID */
	unsigned int readers;		 /* of a snapshot, which keep it from being deleted */
	/* Of a volume: its snapshots that are only lent, and the places that it will own after
	 * them. */
	unsigned int loans;
	uint64_t lent;
	/* Its part of the sums below. */
	uint64_t reserved, record_bytes, promised_bytes;
	TAILQ_ENTRY(pool_disk) link;
};

struct deleted_map {
	struct tree tree;
	struct family *family;
	bool may_leave_gaps; /* in places that other maps keep */
	uint32_t owner; /* a volume that was rolled back, and counts these places until they go */
};

/* Zeros make an empty one. */
struct contents {
	struct forest forest;
	ARRAY_OF(struct pool_disk *) disks; /* by id */
	LIST_HEAD(, family) families;
	uint32_t last_id;
	/* They keep their places until their deletion is durable. */
	ARRAY_OF(struct deleted_map) deleted;
	uint64_t reserved;	 /* places that thick volumes may yet need */
	uint64_t record_bytes;	 /* that a checkpoint needs for the disks' records */
	uint64_t promised_bytes; /* and may yet need for thick volumes' maps */
	/* A measure of the time that applying the records has taken. */
	uint64_t steps;
};

/* The disk with the lowest id above `id`, or NULL. Unlike a pointer, an id outlasts a wait. */
struct pool_disk *contents_next(const struct contents *contents, uint32_t id);
struct pool_disk *contents_find(const struct contents *contents, uint32_t id);

/* A volume's snapshots are those of its family that have its name and its VM. */
bool disk_is_snapshot_of(const struct pool_disk *disk, const struct pool_disk *volume);
bool disk_has_volume(const struct pool_disk *snapshot);

/* -EUCLEAN if it is not valid here. A disk's record in a checkpoint needs the loader. */
int contents_apply(struct contents *contents, const union any_record *record,
		   struct map_loader *loader);

/* For the reader of format 1: the disk starts with its parent's map. NULL if the entry is bad. */
struct pool_disk *contents_add(struct contents *contents, const struct disk_entry *entry,
			       const struct pool_disk *parent);

/* A volume's name, or a snapshot's VOLUME@NAME. */
void disk_full_name(const struct pool_disk *disk, char name[ORIGIN_MAX + 1]);

/* The places that it would have reserved, if that were its entry. */
uint64_t disk_reservation(const struct pool_disk *disk, const struct disk_entry *entry);

/* After a disk's map or its `new_places` has changed. */
void contents_account(struct contents *contents, struct pool_disk *disk);

void family_mark(struct family *family, uint64_t leaf);
/* Clears the first mark from `*leaf` on, and moves `*leaf` to it. */
bool family_take_mark(struct family *family, uint64_t *leaf);
void family_put(struct family *family);

/* The rest is for fibers. This releases the oldest deleted map. Put the family that it gives. */
struct family *contents_release_deleted(struct contents *contents);
/* Finds what the volumes of a family, or with NULL of all, now have to themselves. */
void contents_recount(struct contents *contents, const struct family *family);
/* Only for contents that no reactor reads, and whose records are all durable. */
void contents_settle(struct contents *contents);
void contents_destroy(struct contents *contents);

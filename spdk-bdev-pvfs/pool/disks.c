/* SPDX-License-Identifier: BSD-3-Clause */
#include "disks.h"

#include "editing.h"
#include "log.h"
#include "reclaim.h"
#include "spdk/log.h"

#define MIB (UINT64_C(1) << 20)

uint64_t disk_allocated_bytes(const struct pool_disk *disk)
{
	if (disk->entry.kind == DISK_SNAPSHOT)
		return disk->map.clusters * CLUSTER_BYTES;
	return disk->entry.thin ? (disk->loans ? disk->lent : disk->map.owned) * CLUSTER_BYTES :
				  disk->entry.size;
}

static int check_size(uint64_t size, struct pvfs_error *error)
{
	if (size / CLUSTER_BYTES <= MAX_CLUSTERS)
		return 0;
	return pvfs_fail(error, -EFBIG, "a volume has at most %lu MiB",
			 MAX_CLUSTERS * CLUSTER_BYTES / MIB);
}

/* Commits a new disk, or with NULL nothing, and gives up the lock. */
static struct pool_disk *end_making(struct pool *pool, struct pool_disk *disk,
				    struct pvfs_error *error)
{
	bool failed = disk && edit_commit(pool, error);

	if (failed)
		edit_record_deletion(pool, disk);
	fiber_unlock(&pool->lock);
	return failed ? NULL : disk;
}

struct pool_disk *disk_create(struct pool *pool, const struct disk_entry *entry,
			      struct pvfs_error *error)
{
	bool is_refused =
		edit_begin(pool, error) || check_size(entry->size, error) ||
		edit_check_more(pool, 1, NULL, error) || edit_check_metadata(pool, 1, error) ||
		edit_check_room(pool, entry->thin ? 0 : entry->size / CLUSTER_BYTES, error);

	return end_making(
		pool, is_refused ? NULL : edit_record_new(pool, *entry, DISK_VOLUME, NULL), error);
}

struct pool_disk *disk_clone(struct pool *pool, struct pool_disk *from,
			     const struct disk_entry *entry, struct pvfs_error *error)
{
	bool is_refused = edit_begin(pool, error) || edit_check_more(pool, 1, from, error) ||
			  edit_check_metadata(pool, 1, error);
	struct disk_entry clone = *entry;

	snprintf(clone.origin, sizeof(clone.origin), "%.*s@%s", PVFS_NAME_MAX, from->entry.origin,
		 from->entry.name);
	return end_making(pool, is_refused ? NULL : edit_record_new(pool, clone, DISK_VOLUME, from),
			  error);
}

static int change_entry(struct pool *pool, struct pool_disk *disk, const struct disk_entry *entry,
			struct pvfs_error *error)
{
	struct disk_entry before = disk->entry;

	edit_record_entry(pool, disk, entry);
	if (edit_commit(pool, error) == 0)
		return 0;
	edit_record_entry(pool, disk, &before);
	return error->code;
}

static uint64_t more_reserved(const struct pool_disk *disk, const struct disk_entry *entry)
{
	uint64_t reserved = disk_reservation(disk, entry);

	return reserved > disk->reserved ? reserved - disk->reserved : 0;
}

int disk_edit(struct pool *pool, struct pool_disk *disk, const struct disk_entry *entry,
	      struct pvfs_error *error)
{
	bool failed = edit_begin(pool, error) || check_size(entry->size, error) ||
		      edit_check_room(pool, more_reserved(disk, entry), error) ||
		      change_entry(pool, disk, entry, error);

	fiber_unlock(&pool->lock);
	return failed ? error->code : 0;
}

int disk_set_state(struct pool *pool, struct pool_disk *disk, enum disk_state state,
		   struct pvfs_error *error)
{
	struct disk_entry entry = disk->entry;

	entry.state = state;
	return disk_edit(pool, disk, &entry, error);
}

/* It first becomes a draft, since that step can be undone if it cannot be committed. */
int disk_delete(struct pool *pool, struct pool_disk *disk, struct pvfs_error *error)
{
	if (disk->entry.state != DISK_DRAFT && disk_set_state(pool, disk, DISK_DRAFT, error))
		return error->code;

	/* A draft can go even while nothing can be committed. */
	fiber_lock(&pool->lock);
	edit_record_deletion(pool, disk);
	fiber_unlock(&pool->lock);
	reclaim_deleted(pool);
	return 0;
}

static bool has_arrived(const struct pool_disk *snapshot)
{
	const struct pool_disk *volume = TAILQ_FIRST(&snapshot->family->disks);

	/* A move makes a new family, which begins with the volume. */
	return volume->entry.kind == DISK_VOLUME && volume->entry.state != DISK_DRAFT;
}

bool disks_admit_arrivals(struct pool *pool)
{
	struct pool_disk *disk;
	struct pvfs_error ignored;

	POOL_FOR_EACH_DISK(disk, pool) {
		if (disk->entry.state == DISK_ARRIVING && has_arrived(disk) &&
		    disk_set_state(pool, disk, DISK_WHOLE, &ignored))
			return false;
	}
	return true;
}

void disks_tidy(struct pool *pool)
{
	struct pool_disk *disk;

	POOL_FOR_EACH_DISK(disk, pool) {
		if (disk->entry.state == DISK_DRAFT ||
		    (disk->entry.state == DISK_ARRIVING && !has_arrived(disk))) {
			SPDK_NOTICELOG(
				"deleting %s, which a job or a deletion has left unfinished\n",
				disk->entry.name);
			edit_record_deletion(pool, disk);
		}
	}
	disks_admit_arrivals(pool);
}

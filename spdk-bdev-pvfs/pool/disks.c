/* SPDX-License-Identifier: BSD-3-Clause */
#include "disks.h"

#include "capacity.h"
#include "checkpoint.h"
#include "drain.h"
#include "log.h"
#include "reclaim.h"
#include "spdk/log.h"
#include "spdk/string.h"
#include "spdk/util.h"

#define MIB (UINT64_C(1) << 20)
#define WRITES_POLL_US 20

uint64_t disk_allocated_bytes(const struct pool_disk *disk)
{
	if (disk->entry.kind == DISK_SNAPSHOT)
		return disk->map.clusters * CLUSTER_BYTES;
	return disk->entry.thin ? disk->map.owned * CLUSTER_BYTES : disk->entry.size;
}

static int cannot_write(const struct pool *pool, int rc, struct pvfs_error *error)
{
	return pvfs_fail(error, -EIO, "pool '%s' cannot write its metadata to bdev '%s': %s",
			 pool->name, pool->base.name, pool_failure_text(rc));
}

/* Takes the lock, also when it fails. */
static int begin(struct pool *pool, struct pvfs_error *error)
{
	fiber_lock(&pool->lock);

	int rc = checkpoint_recover(pool);

	return rc ? cannot_write(pool, rc, error) : 0;
}

static void record_entry(struct pool *pool, uint32_t id, const struct disk_entry *entry,
			 uint32_t source)
{
	union any_record record;

	disk_record_make(&record.disk, id, entry);
	record.disk.source = source;
	log_record(pool, NULL, &record);
}

static void record_deletion(struct pool *pool, const struct pool_disk *disk)
{
	union any_record record = { .delete = { { RECORD_DELETE, sizeof(record.delete) },
						disk->id } };

	log_record(pool, NULL, &record);
}

static int check_size(const struct pool *pool, uint64_t size, struct pvfs_error *error)
{
	if (size / CLUSTER_BYTES <= MAX_CLUSTERS)
		return 0;
	return pvfs_fail(error, -EFBIG, "a volume has at most %lu MiB",
			 MAX_CLUSTERS * CLUSTER_BYTES / MIB);
}

/* Whether so many more places can be promised to a thick volume. */
static int check_room(const struct pool *pool, uint64_t promised, struct pvfs_error *error)
{
	uint64_t available = pool_space(pool).available;

	if (promised <= available / CLUSTER_BYTES)
		return 0;
	return pvfs_fail(
		error, -ENOSPC,
		"pool '%s' has %lu MiB available, and this needs %lu MiB for a thick volume",
		pool->name, available / MIB, spdk_divide_round_up(promised * CLUSTER_BYTES, MIB));
}

static int check_one_more(struct pool *pool, const struct pool_disk *from, struct pvfs_error *error)
{
	const struct contents *contents = contents_of(pool);

	if (contents->disks.count == POOL_MAX_DISKS)
		return pvfs_fail(error, -ENOSPC,
				 "pool '%s' has its limit of %d volumes and snapshots", pool->name,
				 POOL_MAX_DISKS);
	if (contents->last_id == UINT32_MAX || (from && from->map.generation == MAX_GENERATION))
		return pvfs_fail(
			error, -EOVERFLOW,
			"pool '%s' has numbered all the snapshots that it can: copy the volume to a new pool",
			pool->name);
	if (!capacity_has_room_for(pool, sizeof(struct disk_record), 0))
		return pvfs_fail(
			error, -ENOSPC,
			"pool '%s' is full, and has no room to record another volume or snapshot",
			pool->name);
	return 0;
}

/* The new disk is there at once, and in doubt until it is committed. */
static struct pool_disk *record_new(struct pool *pool, struct disk_entry entry, enum disk_kind kind,
				    const struct pool_disk *from)
{
	uint32_t id = contents_of(pool)->last_id + 1;

	entry.kind = kind;
	entry.created = (uint64_t)time(NULL);
	if (from) {
		entry.thin = true;
		entry.size = from->entry.size;
		entry.block_size = from->entry.block_size;
		memcpy(entry.origin, from->entry.name, sizeof(entry.origin));
	}
	record_entry(pool, id, &entry, from ? from->id : 0);
	return contents_find(contents_of(pool), id);
}

/* Commits a new disk, or with NULL nothing, and gives up the lock. */
static struct pool_disk *end_making(struct pool *pool, struct pool_disk *disk,
				    struct pvfs_error *error)
{
	int rc = disk ? log_commit(pool) : 0;

	if (rc) {
		record_deletion(pool, disk);
		cannot_write(pool, rc, error);
	}
	fiber_unlock(&pool->lock);
	return rc ? NULL : disk;
}

struct pool_disk *disk_create(struct pool *pool, const struct disk_entry *entry,
			      struct pvfs_error *error)
{
	bool is_refused = begin(pool, error) || check_size(pool, entry->size, error) ||
			  check_one_more(pool, NULL, error) ||
			  check_room(pool, entry->thin ? 0 : entry->size / CLUSTER_BYTES, error);

	return end_making(pool, is_refused ? NULL : record_new(pool, *entry, DISK_VOLUME, NULL),
			  error);
}

struct pool_disk *disk_clone(struct pool *pool, struct pool_disk *from,
			     const struct disk_entry *entry, struct pvfs_error *error)
{
	bool is_refused = begin(pool, error) || check_one_more(pool, from, error);

	return end_making(pool, is_refused ? NULL : record_new(pool, *entry, DISK_VOLUME, from),
			  error);
}

struct pool_disk *disk_snapshot(struct pool *pool, struct pool_disk *from,
				const struct disk_entry *entry, struct pvfs_error *error)
{
	struct pool_disk *disk = NULL;

	if (begin(pool, error) || check_one_more(pool, from, error))
		return end_making(pool, NULL, error);

	/* The volume's writes wait only for those that are under way, and not for the commit. */
	from->is_frozen = true;
	while (drain_has_writes(pool, from) || from->claims)
		fiber_sleep(WRITES_POLL_US);
	/* A thick volume gives up its places, and must be sure of getting new ones. */
	if (!check_room(pool, from->entry.thin ? 0 : from->map.owned, error))
		disk = record_new(pool, *entry, DISK_SNAPSHOT, from);
	from->is_frozen = false;
	return end_making(pool, disk, error);
}

static int change_entry(struct pool *pool, struct pool_disk *disk, const struct disk_entry *entry,
			struct pvfs_error *error)
{
	struct disk_entry before = disk->entry;

	record_entry(pool, disk->id, entry, 0);

	int rc = log_commit(pool);

	if (!rc)
		return 0;
	record_entry(pool, disk->id, &before, 0);
	/* The drive may have the first record, so the volume's next flush must commit the second.
	 */
	disk->changed_until = pool->journal.file->head;
	return cannot_write(pool, rc, error);
}

int disk_grow(struct pool *pool, struct pool_disk *disk, uint64_t size, struct pvfs_error *error)
{
	struct disk_entry entry = disk->entry;
	uint64_t promised = entry.thin ? 0 : (size - entry.size) / CLUSTER_BYTES;

	entry.size = size;

	bool failed = begin(pool, error) || check_size(pool, size, error) ||
		      check_room(pool, promised, error) || change_entry(pool, disk, &entry, error);

	fiber_unlock(&pool->lock);
	return failed ? error->code : 0;
}

int disk_publish(struct pool *pool, struct pool_disk *disk, const char *name,
		 struct pvfs_error *error)
{
	struct disk_entry entry = disk->entry;

	snprintf(entry.name, sizeof(entry.name), "%s", name);
	entry.draft = false;

	bool failed = begin(pool, error) || change_entry(pool, disk, &entry, error);

	fiber_unlock(&pool->lock);
	return failed ? error->code : 0;
}

/* It first becomes a draft, since that step can be undone if it cannot be committed. */
int disk_delete(struct pool *pool, struct pool_disk *disk, struct pvfs_error *error)
{
	struct disk_entry entry = disk->entry;

	entry.draft = true;

	bool failed = begin(pool, error) ||
		      (!disk->entry.draft && change_entry(pool, disk, &entry, error));

	if (!failed)
		record_deletion(pool, disk);
	fiber_unlock(&pool->lock);
	if (failed)
		return error->code;
	reclaim_deleted(pool);
	return 0;
}

void disks_delete_drafts(struct pool *pool)
{
	struct pool_disk *disk;

	for (uint32_t id = 0; (disk = contents_next(contents_of(pool), id)); fiber_pace()) {
		id = disk->id;
		if (!disk->entry.draft)
			continue;
		SPDK_NOTICELOG("deleting %s, whose import or deletion did not finish\n",
			       disk->entry.name);
		record_deletion(pool, disk);
	}
}

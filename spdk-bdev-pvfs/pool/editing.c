/* SPDX-License-Identifier: BSD-3-Clause */
#include "editing.h"

#include "capacity.h"
#include "checkpoint.h"
#include "log.h"
#include "spdk/util.h"

#define MIB (UINT64_C(1) << 20)

static int cannot_write(const struct pool *pool, int rc, struct pvfs_error *error)
{
	return pvfs_fail(error, -EIO, "pool '%s' cannot write its metadata to bdev '%s': %s",
			 pool->name, pool->base.name, pool_failure_text(rc));
}

int edit_begin(struct pool *pool, struct pvfs_error *error)
{
	fiber_lock(&pool->lock);

	int rc = checkpoint_recover(pool);

	return rc ? cannot_write(pool, rc, error) : 0;
}

int edit_commit(struct pool *pool, struct pvfs_error *error)
{
	int rc = log_commit(pool);

	return rc ? cannot_write(pool, rc, error) : 0;
}

int edit_check_room(const struct pool *pool, uint64_t promised, struct pvfs_error *error)
{
	uint64_t available = pool_space(pool).available;

	if (promised <= available / CLUSTER_BYTES)
		return 0;
	return pvfs_fail(
		error, -ENOSPC,
		"pool '%s' has %lu MiB available, and this needs %lu MiB for a thick volume",
		pool->name, available / MIB, spdk_divide_round_up(promised * CLUSTER_BYTES, MIB));
}

int edit_check_more(struct pool *pool, size_t count, const struct pool_disk *from,
		    struct pvfs_error *error)
{
	const struct contents *contents = contents_of(pool);

	if (contents->disks.count + count > POOL_MAX_DISKS)
		return pvfs_fail(error, -ENOSPC,
				 "pool '%s' has its limit of %d volumes and snapshots", pool->name,
				 POOL_MAX_DISKS);
	if (contents->last_id + count > UINT32_MAX ||
	    (from && from->map.generation == MAX_GENERATION))
		return pvfs_fail(
			error, -EOVERFLOW,
			"pool '%s' has numbered all the snapshots that it can: move the volume to a new pool",
			pool->name);
	/* With a mark each, and their deletion if they fail. */
	if (!log_fits_journal(
		    pool, count * (2 * sizeof(struct disk_record) + sizeof(struct delete_record))))
		return cannot_write(pool, pool->failure ?: -ENOSPC, error);
	return 0;
}

int edit_check_metadata(const struct pool *pool, size_t count, struct pvfs_error *error)
{
	if (capacity_has_room_for(pool, count * sizeof(struct disk_record), 0))
		return 0;
	return pvfs_fail(error, -ENOSPC,
			 "pool '%s' is full, and has no room to record another volume or snapshot",
			 pool->name);
}

/* The drive may come to have an earlier record alone, so a volume's next flush commits this one. */
void edit_record_entry(struct pool *pool, struct pool_disk *disk, const struct disk_entry *entry)
{
	union any_record record;

	entry_write(&record.disk, disk->id, entry);
	log_record(pool, disk, &record);
}

void edit_record_deletion(struct pool *pool, const struct pool_disk *disk)
{
	union any_record record = { .delete = { { RECORD_DELETE, sizeof(record.delete) },
						disk->id } };

	if (log_fits_journal(pool, sizeof(record.delete)))
		log_record(pool, NULL, &record);
}

struct pool_disk *edit_record_new(struct pool *pool, struct disk_entry entry, enum disk_kind kind,
				  const struct pool_disk *from)
{
	uint32_t id = contents_of(pool)->last_id + 1;
	union any_record record;

	entry.kind = kind;
	entry.created = entry.created ?: (uint64_t)time(NULL);
	if (from) {
		entry.thin = true;
		entry.size = entry.size ?: from->entry.size;
		entry.block_size = from->entry.block_size;
	}
	entry_write(&record.disk, id, &entry);
	record.disk.source = from ? from->id : 0;
	log_record(pool, NULL, &record);
	return contents_find(contents_of(pool), id);
}

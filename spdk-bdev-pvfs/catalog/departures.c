/* SPDX-License-Identifier: BSD-3-Clause */
#include "departures.h"

#include "online.h"
#include "state.h"

static int keep(struct volume_record *record, struct pvfs_error *error)
{
	return volume_reopen(
		record, disk_set_state(record->pool->stack->pool, record->disk, DISK_WHOLE, error),
		error);
}

int departure_undo(struct volume_record *record, struct pvfs_error *error)
{
	/* Or the target, if it returned, would take the volume over. */
	spdk_uuid_set_null(&record->moving_to);
	return state_save(error) ?: keep(record, error);
}

/* The volume goes last, since it tells the next attempt what is left. */
static int delete_with_snapshots(struct pool *pool, struct pool_disk *volume,
				 struct pvfs_error *error)
{
	struct pool_disk *disk;

	if (state_save(error))
		return error->code;
	POOL_FOR_EACH_DISK(disk, pool) {
		if (!disk_is_snapshot_of(disk, volume) || disk->entry.state != DISK_WHOLE)
			continue;
		if (disk->readers)
			return -EBUSY;
		if (disk_delete(pool, disk, error))
			return error->code;
	}
	return disk_delete(pool, volume, error) ?: state_save(error);
}

static int settle(struct pool *pool, struct pool_disk *disk, struct pvfs_error *error)
{
	struct volume_record *record = volume_record_with_uuid(&disk->entry.uuid);
	const struct pool_record *target = pool_record_with_uuid(&disk->entry.target);

	if (!record || !record->disk)
		return 0;
	if (record->disk != disk)
		return delete_with_snapshots(pool, disk, error);
	/* A target that has failed may have more on its drive than it knows. */
	if (target && target->stack)
		return target->stack->pool->failure ?: keep(record, error);
	return 0;
}

bool departures_settle(void)
{
	const struct pool_record *record;
	struct pool_disk *disk;
	struct pvfs_error error;
	bool is_settled = true;

	TAILQ_FOREACH(record, &catalog.pools, link) {
		if (record->stack)
			is_settled &= disks_admit_arrivals(record->stack->pool);
	}
	TAILQ_FOREACH(record, &catalog.pools, link) {
		if (!record->stack)
			continue;
		POOL_FOR_EACH_DISK(disk, record->stack->pool) {
			if (disk->entry.state == DISK_LEAVING &&
			    settle(record->stack->pool, disk, &error))
				is_settled = false;
		}
	}
	return is_settled;
}

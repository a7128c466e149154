/* SPDX-License-Identifier: BSD-3-Clause */
#include "departures.h"

#include "online.h"
#include "pools.h"
#include "spdk/log.h"
#include "state.h"
#include "wakeup.h"

#define SET_ASIDE_VM "set-aside"

int departure_undo(struct volume_record *record, struct pvfs_error *error)
{
	/* First, or a copy in the target could take the volume over while this pool is away. */
	record->move = (struct move_plan){ 0 };
	record->is_unclaimed = false;
	if (state_save(error))
		return error->code;
	return volume_reopen(
		record, disk_set_state(record->pool->stack->pool, record->disk, DISK_WHOLE, error),
		error);
}

static int set_aside(struct pool_record *in, struct pool_disk *disk, struct pvfs_error *error)
{
	struct disk_entry entry = disk->entry;

	snprintf(entry.name, sizeof(entry.name), "%.49s-copy-%08x", disk->entry.name,
		 (uint32_t)random_id());
	snprintf(entry.vm, sizeof(entry.vm), SET_ASIDE_VM);
	spdk_uuid_generate(&entry.uuid);
	entry.state = DISK_WHOLE;
	entry.move = 0;
	if (disk_edit(in->stack->pool, disk, &entry, error))
		return error->code;
	SPDK_WARNLOG(
		"pool %s has a second copy of a volume that was moved, which is now volume %s\n",
		in->name, entry.name);
	disk->is_second = false;
	reconcile_soon();
	return pool_match_records(in, error);
}

/* A whole copy of a volume whose record is elsewhere. */
static int settle_arrival(struct pool_record *in, struct pool_disk *disk, struct pvfs_error *error)
{
	struct volume_record *record = volume_record_with_uuid(&disk->entry.uuid);
	const struct disk_entry *left = record && record->disk ? &record->disk->entry : NULL;

	if (!record || (left && left->state != DISK_LEAVING))
		return set_aside(in, disk, error);
	if ((left ? left->move : record->move.id) != disk->entry.move)
		return 0;
	record->pool = in;
	record->disk = disk;
	record->move = (struct move_plan){ 0 };
	record->is_unclaimed = disk->is_second = false;
	catalog.state_is_stale = true;
	return volume_reopen(record, 0, error);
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

static int settle_departure(struct pool_record *in, struct pool_disk *disk,
			    struct pvfs_error *error)
{
	struct volume_record *record = volume_record_with_uuid(&disk->entry.uuid);
	const struct pool_record *target = pool_record_with_uuid(&disk->entry.target);

	if (record && !record->disk)
		return 0;
	if (record && record->disk != disk && record->disk->entry.move == disk->entry.move)
		return delete_with_snapshots(in->stack->pool, disk, error);
	if (!record || record->disk != disk)
		return set_aside(in, disk, error);
	/* Without our own record of it, the target may have had it, and deleted it since. */
	if (record->is_unclaimed || !target || !target->stack)
		return 0;
	/* A target that has failed may have more on its drive than it knows. */
	return target->stack->pool->failure ?: departure_undo(record, error);
}

static bool settle_pool(struct pool_record *in, enum disk_state state)
{
	struct pool_disk *disk;
	struct pvfs_error error;
	bool is_settled = true;

	POOL_FOR_EACH_DISK(disk, in->stack->pool) {
		if (disk->entry.state == state && state == DISK_LEAVING)
			is_settled &= !settle_departure(in, disk, &error);
		else if (disk->entry.state == state && disk->is_second)
			is_settled &= !settle_arrival(in, disk, &error);
	}
	return is_settled;
}

/* Arrivals come first, so that a departure then knows whether its target has it. */
bool departures_settle(void)
{
	struct pool_record *record;
	bool is_settled = true;

	TAILQ_FOREACH(record, &catalog.pools, link) {
		if (!record->stack)
			continue;
		is_settled &= disks_admit_arrivals(record->stack->pool);
		is_settled &= settle_pool(record, DISK_WHOLE);
	}
	TAILQ_FOREACH(record, &catalog.pools, link) {
		if (record->stack)
			is_settled &= settle_pool(record, DISK_LEAVING);
	}
	return is_settled;
}

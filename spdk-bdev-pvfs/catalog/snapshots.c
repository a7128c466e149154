/* SPDX-License-Identifier: BSD-3-Clause */
#include "snapshots.h"

#include "online.h"
#include "snapshot_names.h"
#include "state.h"

static int fill_order(struct snapshot_order *orders, size_t index, const char *volume,
		      struct pvfs_error *error)
{
	const struct volume_record *record = volume_record_find(volume, error);
	struct pool_disk *disk = record ? disk_if_at_rest(record, error) : NULL;

	if (!disk)
		return error->code;
	for (size_t i = 0; i < index; i++) {
		if (orders[i].from == disk)
			return pvfs_fail(error, -EINVAL, "volume '%s' is named twice", volume);
	}
	orders[index] = (struct snapshot_order){ .pool = record->pool->stack->pool, .from = disk };
	spdk_uuid_generate(&orders[index].entry.uuid);
	return 0;
}

struct snapshot_order *snapshot_orders_for(const struct name_list *volumes,
					   struct pvfs_error *error)
{
	struct snapshot_order *orders = memory_allocate(volumes->count * sizeof(*orders));

	for (size_t i = 0; i < volumes->count; i++, fiber_pace()) {
		if (fill_order(orders, i, volumes->names[i], error)) {
			free(orders);
			return NULL;
		}
	}
	return orders;
}

int catalog_create_snapshots(const char *name, const struct name_list *volumes,
			     struct pvfs_error *error)
{
	struct snapshot_order *orders = snapshot_orders_for(volumes, error);
	int rc = orders ? 0 : error->code;

	for (size_t i = 0; orders && i < volumes->count && !rc; i++) {
		snprintf(orders[i].entry.name, sizeof(orders[i].entry.name), "%s", name);
		rc = snapshot_name_check_free(volumes->names[i], name, error);
	}
	if (!rc)
		rc = snapshots_take(orders, volumes->count, error);
	free(orders);
	if (!rc)
		state_save_or_warn();
	return rc;
}

static struct volume_record *owner_of(const struct pool_disk *snapshot)
{
	struct volume_record *record = volume_record_find(snapshot->entry.origin, NULL);

	return record && record->disk && disk_is_snapshot_of(snapshot, record->disk) ? record :
										       NULL;
}

struct pool_disk *snapshot_find_at_rest(const char *reference, struct pool_record **in,
					struct pvfs_error *error)
{
	struct pool_disk *snapshot = snapshot_find(reference, in, error);
	const struct volume_record *owner = snapshot ? owner_of(snapshot) : NULL;

	return !owner || disk_if_at_rest(owner, error) ? snapshot : NULL;
}

int catalog_delete_snapshot(const char *reference, struct pvfs_error *error)
{
	struct pool_record *in;
	struct pool_disk *snapshot = snapshot_find_at_rest(reference, &in, error);

	if (!snapshot)
		return error->code;
	if (snapshot->readers)
		return pvfs_fail(error, -EBUSY, "snapshot '%s' is being read: see pvfsctl job list",
				 reference);
	if (disk_delete(in->stack->pool, snapshot, error))
		return error->code;
	state_save_or_warn();
	return 0;
}

int catalog_roll_back(const char *reference, struct pvfs_error *error)
{
	struct pool_record *in;
	struct pool_disk *snapshot = snapshot_find_at_rest(reference, &in, error);

	if (!snapshot)
		return error->code;

	struct volume_record *record = owner_of(snapshot);

	if (!record)
		return pvfs_fail(
			error, -ENODEV,
			"the volume '%s' of that snapshot has been deleted: clone the snapshot instead",
			snapshot->entry.origin);
	if (refuse_if_attached(record, error) || refuse_if_larger(snapshot, record->disk, error))
		return error->code;
	if (record->disk->loans)
		return pvfs_fail(error, -EBUSY, "volume '%s' is being read: see pvfsctl job list",
				 record->name);

	volume_take_offline(record);
	return volume_reopen(
		record, snapshot_roll_back(in->stack->pool, record->disk, snapshot, error), error);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "snapshots.h"

#include "online.h"
#include "snapshot_names.h"
#include "state.h"

int catalog_create_snapshot(const char *name, const char *volume, struct pvfs_error *error)
{
	const struct volume_record *record = volume_record_find(volume, error);

	if (!record)
		return error->code;

	struct pool_disk *disk = disk_if_online(record, error);
	struct disk_entry entry = { .read_only = true };

	if (!disk)
		return error->code;
	if (refuse_if_draft(record, error))
		return error->code;
	if (snapshot_name_check_free(name, NULL, error))
		return error->code;

	spdk_uuid_generate(&entry.uuid);
	snprintf(entry.name, sizeof(entry.name), "%s", name);
	memcpy(entry.vm, record->vm->name, sizeof(entry.vm));
	if (!disk_snapshot(record->pool->stack->pool, disk, &entry, error))
		return error->code;
	state_save_or_warn();
	return 0;
}

int catalog_delete_snapshot(const char *reference, struct pvfs_error *error)
{
	struct pool_record *in;
	struct pool_disk *snapshot = snapshot_find(reference, &in, error);

	if (!snapshot)
		return error->code;
	if (disk_delete(in->stack->pool, snapshot, error))
		return error->code;
	state_save_or_warn();
	return 0;
}

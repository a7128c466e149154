/* SPDX-License-Identifier: BSD-3-Clause */
#include "listings.h"

#include "catalog/records.h"
#include "spdk/string.h"

static void write_condition(bool online, const struct pvfs_error *why,
			    struct spdk_json_write_ctx *w)
{
	spdk_json_write_named_bool(w, "online", online);
	if (!online)
		spdk_json_write_named_string(w, "reason", why->text);
}

void list_volumes(struct spdk_json_write_ctx *w)
{
	const struct volume_record *record;

	TAILQ_FOREACH(record, &catalog.volumes, link) {
		const struct pool_disk *disk = record->volume ? record->volume->disk : NULL;

		spdk_json_write_object_begin(w);
		volume_record_write(record, w);
		spdk_json_write_named_string(w, "serial", record->serial);
		write_condition(record->volume, &record->why, w);
		if (volume_is_draft(record))
			spdk_json_write_named_string(w, "draft_of", record->draft_of);
		if (disk)
			spdk_json_write_named_uint64(w, "allocated_bytes",
						     disk_allocated_bytes(disk));
		if (record->volume)
			volume_describe(record->volume, w);
		spdk_json_write_object_end(w);
	}
}

static void describe_pool(const struct pool *pool, struct spdk_json_write_ctx *w)
{
	struct pool_space space = pool_space(pool);

	spdk_json_write_named_uint64(w, "size_bytes", space.size);
	spdk_json_write_named_uint64(w, "used_bytes", space.used);
	spdk_json_write_named_uint64(w, "reserved_bytes", space.reserved);
	spdk_json_write_named_uint64(w, "available_bytes", pool_space_available(space));
	spdk_json_write_named_uint32(w, "cluster_kib", pool->image.header.cluster_bytes >> 10);
	spdk_json_write_named_uint32(w, "block_size", pool->device.block_size);
	device_describe(&pool->device, w);
	if (pool->failure)
		spdk_json_write_named_string(w, "failure", spdk_strerror(-pool->failure));
}

void list_pools(struct spdk_json_write_ctx *w)
{
	const struct pool_record *record;

	TAILQ_FOREACH(record, &catalog.pools, link) {
		spdk_json_write_object_begin(w);
		pool_record_write(record, w);
		write_condition(record->pool, &record->why, w);
		if (record->pool)
			describe_pool(record->pool, w);
		spdk_json_write_object_end(w);
	}
}

static void describe_snapshot(const struct pool_record *pool, const struct pool_disk *disk,
			      struct spdk_json_write_ctx *w)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "name", disk->entry->name);
	spdk_json_write_named_string(w, "pool", pool->name);
	spdk_json_write_named_string(w, "volume", disk->entry->origin);
	spdk_json_write_named_string(w, "vm", disk->entry->vm);
	spdk_json_write_named_uint64(w, "size_bytes", disk->entry->size);
	spdk_json_write_named_uint64(w, "allocated_bytes", disk_allocated_bytes(disk));
	spdk_json_write_named_uint64(w, "created", disk->entry->created);
	spdk_json_write_object_end(w);
}

void list_snapshots(struct spdk_json_write_ctx *w)
{
	const struct pool_record *record;
	const struct pool_disk *disk;

	TAILQ_FOREACH(record, &catalog.pools, link) {
		if (!record->pool)
			continue;
		TAILQ_FOREACH(disk, &record->pool->disks, link) {
			if (disk->entry->kind == DISK_SNAPSHOT)
				describe_snapshot(record, disk, w);
		}
	}
}

void list_vms(struct spdk_json_write_ctx *w)
{
	const struct volume_record *record;

	for (const struct vm *vm = NULL; (vm = vm_next(vm));) {
		spdk_json_write_object_begin(w);
		vm_write(vm, w);
		spdk_json_write_named_array_begin(w, "volumes");
		TAILQ_FOREACH(record, &catalog.volumes, link) {
			if (record->vm == vm)
				spdk_json_write_string(w, record->name);
		}
		spdk_json_write_array_end(w);
		spdk_json_write_object_end(w);
	}
}

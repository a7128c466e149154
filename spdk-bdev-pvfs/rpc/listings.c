/* SPDX-License-Identifier: BSD-3-Clause */
#include "listings.h"

#include "catalog/records.h"
#include "jobs/job.h"

void write_condition(bool online, const struct pvfs_error *why, struct spdk_json_write_ctx *w)
{
	spdk_json_write_named_bool(w, "online", online);
	if (!online)
		spdk_json_write_named_string(w, "reason", why->text);
}

void list_volumes(struct spdk_json_write_ctx *w)
{
	for (const struct volume_record *record = TAILQ_FIRST(&catalog.volumes); record;
	     record = volume_record_next_paced(record)) {
		const struct pool_disk *disk = record->volume ? record->disk : NULL;
		const struct pool_record *target =
			record->move.id ? pool_record_with_uuid(&record->move.target) : NULL;

		spdk_json_write_object_begin(w);
		volume_record_write(record, w);
		spdk_json_write_named_string(w, "serial", record->serial);
		write_condition(record->volume, &record->why, w);
		if (volume_is_draft(record))
			spdk_json_write_named_string(w, "draft_of", record->draft_of);
		if (record->job.id)
			spdk_json_write_named_uint64(w, "job", record->job.id);
		if (target)
			spdk_json_write_named_string(w, "moving_to", target->name);
		if (disk && *disk->entry.origin)
			spdk_json_write_named_string(w, "origin", disk->entry.origin);
		if (disk)
			spdk_json_write_named_uint64(w, "allocated_bytes",
						     disk_allocated_bytes(disk));
		if (record->volume)
			volume_describe(record->volume, w);
		spdk_json_write_object_end(w);
	}
}

static void describe_snapshot(const struct pool_record *pool, const struct pool_disk *disk,
			      struct spdk_json_write_ctx *w)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "name", disk->entry.name);
	spdk_json_write_named_string(w, "pool", pool->name);
	spdk_json_write_named_string(w, "volume", disk->entry.origin);
	spdk_json_write_named_bool(w, "has_volume", disk_has_volume(disk));
	spdk_json_write_named_string(w, "vm", disk->entry.vm);
	spdk_json_write_named_uint64(w, "size_bytes", disk->entry.size);
	spdk_json_write_named_uint64(w, "allocated_bytes", disk_allocated_bytes(disk));
	spdk_json_write_named_uint64(w, "created", disk->entry.created);
	spdk_json_write_named_string_fmt(w, "instant", "%016lx", disk->entry.instant);
	spdk_json_write_object_end(w);
}

/* As its user we keep the pool open, and so its record too. */
static void list_snapshots_of(const struct pool_record *record, struct pool *pool,
			      struct spdk_json_write_ctx *w)
{
	const struct pool_disk *disk;

	pool->users++;
	for (uint32_t id = 0; (disk = contents_next(contents_of(pool), id)); fiber_pace()) {
		id = disk->id;
		if (disk->entry.kind == DISK_SNAPSHOT && disk->entry.state == DISK_WHOLE)
			describe_snapshot(record, disk, w);
	}
	pool->users--;
}

void list_snapshots(struct spdk_json_write_ctx *w)
{
	const struct pool_record *record;

	TAILQ_FOREACH(record, &catalog.pools, link) {
		if (record->stack)
			list_snapshots_of(record, record->stack->pool, w);
	}
}

static void describe_job(const struct job *job, const struct pvfs_error *failure,
			 struct spdk_json_write_ctx *w)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_uint64(w, "id", job->id);
	spdk_json_write_named_string(w, "kind", job->kind);
	spdk_json_write_named_string(w, "pool", job->pool);
	if (*job->subject)
		spdk_json_write_named_string(w, "subject", job->subject);
	spdk_json_write_named_uint64(w, "done_bytes", job->done_bytes);
	if (job->total_bytes)
		spdk_json_write_named_uint64(w, "total_bytes", job->total_bytes);
	if (failure && failure->code)
		spdk_json_write_named_string(w, "failure", failure->text);
	spdk_json_write_object_end(w);
}

void list_jobs(struct spdk_json_write_ctx *w)
{
	for (const struct job *job = NULL; (job = job_next(job));)
		describe_job(job, NULL, w);
}

void list_ended_jobs(struct spdk_json_write_ctx *w)
{
	const struct ended_job *ended;

	for (unsigned int age = 0; (ended = job_ended(age)); age++)
		describe_job(&ended->job, &ended->failure, w);
}

int reply_with_job(struct rpc_call *call, uint64_t job)
{
	if (job)
		spdk_json_write_uint64(rpc_reply(call), job);
	return 0;
}

void list_vms(struct spdk_json_write_ctx *w)
{
	const struct volume_record *record;

	for (const struct vm *vm = NULL; (vm = vm_next(vm));) {
		spdk_json_write_object_begin(w);
		vm_write(vm, w);
		if (vm->backups.last)
			spdk_json_write_named_uint64(w, "last_backup", vm->backups.last);
		if (vm->backups.max_age_s)
			spdk_json_write_named_uint64(w, "backup_max_age_s", vm->backups.max_age_s);
		spdk_json_write_named_array_begin(w, "volumes");
		TAILQ_FOREACH(record, &catalog.volumes, link) {
			if (record->vm == vm)
				spdk_json_write_string(w, record->name);
		}
		spdk_json_write_array_end(w);
		spdk_json_write_object_end(w);
	}
}

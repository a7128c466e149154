/* SPDX-License-Identifier: BSD-3-Clause */
#include "drafts.h"

#include "online.h"
#include "spdk/log.h"
#include "spdk/util.h"
#include "state.h"
#include "volumes.h"
#include "wakeup.h"

/* Each holds one of the RPC server's 64 connections. */
#define MAX_IMPORTERS 32

#define NAME_PREFIX "import-"
#define NAME_DIGITS 8
#define DRAFT_NAME_BYTES (sizeof(NAME_PREFIX "-") + NAME_DIGITS + PVFS_NAME_MAX)

static bool has_room_for(const void *importer)
{
	const void *importers[MAX_IMPORTERS + 1] = { importer };
	const struct volume_record *record;
	size_t count = 1;

	TAILQ_FOREACH(record, &catalog.volumes, link) {
		size_t at = 0;

		while (record->importer && at < count && importers[at] != record->importer)
			at++;
		if (at == count && count <= MAX_IMPORTERS)
			importers[count++] = record->importer;
	}
	return count <= MAX_IMPORTERS;
}

static void cancel(struct job *job)
{
	draft_set_importer(SPDK_CONTAINEROF(job, struct volume_record, job), NULL);
}

/* As long as the final one, so that a socket's path that would be too long is refused at once. */
static void name_draft(const char *final, char name[DRAFT_NAME_BYTES])
{
	size_t length = spdk_max(strlen(NAME_PREFIX) + NAME_DIGITS, strlen(final));
	char digits[SPDK_UUID_STRING_LEN];
	struct spdk_uuid random;

	spdk_uuid_generate(&random);
	spdk_uuid_fmt_lower(digits, sizeof(digits), &random);
	snprintf(name, DRAFT_NAME_BYTES, NAME_PREFIX "%.*s-%s", NAME_DIGITS, digits, final);
	name[length] = '\0';
}

static int check_import(const char *name, const void *importer, struct pvfs_error *error)
{
	if (volume_name_check_free(name, error))
		return error->code;
	if (spdk_bdev_get_by_name(name))
		return pvfs_fail(error, -EEXIST, "a bdev named '%s' already exists", name);
	if (!has_room_for(importer))
		return pvfs_fail(error, -EBUSY, "%d imports are under way, which is the limit",
				 MAX_IMPORTERS);
	return 0;
}

struct volume_record *catalog_begin_import(const struct volume_spec *spec, const void *importer,
					   struct pvfs_error *error)
{
	static const struct policy_change unchanged;
	struct volume_spec draft = *spec;
	char name[DRAFT_NAME_BYTES];

	if (check_import(spec->name, importer, error))
		return NULL;
	name_draft(spec->name, name);
	draft.name = name;
	draft.draft_of = spec->name;
	if (catalog_create_volume(&draft, &unchanged, error))
		return NULL;

	struct volume_record *record = volume_record_find(name, error);

	job_begin(&record->job, "import", spec->pool, spec->name);
	record->job.on_cancel = cancel;
	return record;
}

int catalog_finish_import(const char *draft_name, bool read_only,
			  const struct policy_change *policy, struct pvfs_error *error)
{
	struct volume_record *record = volume_record_find(draft_name, error);

	if (!record)
		return error->code;

	struct pool_disk *disk = disk_if_online(record, error);

	if (!disk)
		return error->code;
	if (!volume_is_draft(record))
		return pvfs_fail(error, -EINVAL, "volume '%s' is not being imported", record->name);

	if (record->job.is_cancelled)
		return (*error = job_cancelled).code;

	struct disk_entry entry = disk->entry;

	memcpy(entry.name, record->draft_of, sizeof(entry.name));
	entry.state = DISK_WHOLE;
	entry.read_only = read_only;
	volume_take_offline(record);
	if (disk_edit(record->pool->stack->pool, disk, &entry, error)) {
		drafts_abandon(record->importer);
		return error->code;
	}
	memcpy(record->name, record->draft_of, sizeof(record->name));
	record->draft_of[0] = '\0';
	record->importer = NULL;
	record->read_only = read_only;
	job_end(&record->job, NULL);
	policy_change_apply(policy, record->vm);
	state_save_or_warn();
	return volume_reopen(record, 0, error);
}

void draft_set_importer(struct volume_record *draft, const void *importer)
{
	draft->importer = importer;
	if (!importer)
		reconcile_soon();
}

void drafts_abandon(const void *importer)
{
	struct volume_record *record;

	TAILQ_FOREACH(record, &catalog.volumes, link) {
		if (volume_is_draft(record) && record->importer == importer) {
			record->importer = NULL;
			reconcile_soon();
		}
	}
}

void drafts_delete_abandoned(void)
{
	struct volume_record *record, *next;
	struct pvfs_error error;

	TAILQ_FOREACH_SAFE(record, &catalog.volumes, link, next) {
		if (!volume_is_draft(record) || record->importer)
			continue;
		volume_take_offline(record);
		if (record->disk)
			SPDK_NOTICELOG("deleting %s, whose import did not finish\n", record->name);
		/* If this fails, the pool's next opening does it. */
		if (record->disk && disk_delete(record->pool->stack->pool, record->disk, &error))
			SPDK_ERRLOG("%s\n", error.text);
		volume_record_remove(record);
	}
}

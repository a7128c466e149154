/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A draft is a volume that an import is filling. It has a name of its own until it is whole, and
 * is deleted if its importer, its pool or this program goes away before that.
 */
#include "catalog.h"
#include "spdk/log.h"
#include "spdk/util.h"

/* Each holds one of the RPC server's 64 connections. */
#define MAX_DRAFTS 32

#define NAME_PREFIX "import-"
#define NAME_DIGITS 8

static unsigned int count_drafts(void)
{
	const struct volume_record *record;
	unsigned int count = 0;

	TAILQ_FOREACH(record, &catalog.volumes, link)
		count += volume_is_draft(record);
	return count;
}

/* As long as the final one, so that a socket's path that would be too long is refused at once. */
static char *name_for_draft_of(const char *final)
{
	size_t length = spdk_max(strlen(NAME_PREFIX) + NAME_DIGITS, strlen(final));
	char digits[SPDK_UUID_STRING_LEN],
		name[sizeof(NAME_PREFIX "-") + NAME_DIGITS + PVFS_NAME_MAX];
	struct spdk_uuid random;

	spdk_uuid_generate(&random);
	spdk_uuid_fmt_lower(digits, sizeof(digits), &random);
	snprintf(name, sizeof(name), NAME_PREFIX "%.*s-%s", NAME_DIGITS, digits, final);
	return strndup(name, length);
}

int catalog_begin_import(struct arguments *arguments, struct pvfs_error *error)
{
	if (volume_name_check_free(arguments->name, error))
		return error->code;
	if (spdk_bdev_get_by_name(arguments->name))
		return pvfs_fail(error, -EEXIST, "a bdev named '%s' already exists",
				 arguments->name);
	if (count_drafts() == MAX_DRAFTS)
		return pvfs_fail(error, -EBUSY, "%d imports are under way, which is the limit",
				 MAX_DRAFTS);

	arguments->draft_of = arguments->name;
	arguments->name = name_for_draft_of(arguments->draft_of);
	return arguments->name ? catalog_create_volume(arguments, error) :
				 pvfs_fail(error, -ENOMEM, "out of memory");
}

int catalog_finish_import(struct arguments *arguments, struct pvfs_error *error)
{
	struct volume_record *record = volume_record_find(arguments->name, error);
	struct pool_disk *disk = record ? disk_if_online(record, error) : NULL;

	if (!disk)
		return error->code;
	if (!volume_is_draft(record))
		return pvfs_fail(error, -EINVAL, "volume '%s' is not being imported", record->name);

	volume_take_offline(record);
	if (disk_publish(disk, record->draft_of, error)) {
		drafts_abandon(record->importer);
		return error->code;
	}
	memcpy(record->name, record->draft_of, sizeof(record->name));
	record->draft_of[0] = '\0';
	record->importer = NULL;
	state_save_or_warn();
	if (volume_bring_online(record) == 0)
		return 0;
	keeper_wake();
	return pvfs_fail(error, record->why.code, "volume '%s' is whole, but offline: %s",
			 record->name, record->why.text);
}

void draft_set_importer(const char *name, const void *importer)
{
	volume_record_find(name, NULL)->importer = importer;
	if (!importer)
		keeper_wake();
}

void drafts_abandon(const void *importer)
{
	struct volume_record *record;

	TAILQ_FOREACH(record, &catalog.volumes, link) {
		if (volume_is_draft(record) && record->importer == importer) {
			record->importer = NULL;
			keeper_wake();
		}
	}
}

/* If this fails, the pool's next loading tries again. */
static void delete_disk(struct pool_disk *disk)
{
	struct pvfs_error error;

	SPDK_NOTICELOG("deleting %s, whose import did not finish\n", disk->entry->name);
	if (disk_delete(disk, &error))
		SPDK_ERRLOG("%s\n", error.text);
}

void drafts_delete_abandoned(void)
{
	struct volume_record *record, *next;

	TAILQ_FOREACH_SAFE(record, &catalog.volumes, link, next) {
		if (!volume_is_draft(record) || record->importer)
			continue;

		struct pool_disk *disk = volume_disk(record);

		volume_take_offline(record);
		if (disk)
			delete_disk(disk);
		volume_record_remove(record);
	}
}

void drafts_delete_from(struct pool *pool)
{
	struct pool_disk *disk, *next;

	TAILQ_FOREACH_SAFE(disk, &pool->disks, link, next) {
		if (disk->entry->draft)
			delete_disk(disk);
	}
}

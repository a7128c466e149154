/* SPDX-License-Identifier: BSD-3-Clause */
#include "entry.h"

#include "map/geometry.h"

#define MIB (UINT64_C(1) << 20)

size_t entry_record_bytes(const struct disk_entry *entry)
{
	return offsetof(struct disk_record, rest) + entry->mark_count * sizeof(struct mark) +
	       strlen(entry->name) + strlen(entry->vm) + strlen(entry->origin) + 3;
}

void entry_write(struct disk_record *record, uint32_t id, const struct disk_entry *entry)
{
	*record = (struct disk_record){
		.record = { RECORD_DISK, (uint16_t)entry_record_bytes(entry) },
		.disk = id,
		.block_size = entry->block_size,
		.uuid = entry->uuid,
		.target = entry->target,
		.size = entry->size,
		.created = entry->created,
		.instant = entry->instant,
		.move = entry->move,
		.sequence_offset = entry->sequence_offset,
		.kind = (uint8_t)entry->kind,
		.thin = entry->thin,
		.read_only = entry->read_only,
		.state = (uint8_t)entry->state,
		.mark_count = entry->mark_count,
	};

	char *names = mempcpy(record->rest, entry->marks, entry->mark_count * sizeof(struct mark));

	stpcpy(stpcpy(stpcpy(names, entry->name) + 1, entry->vm) + 1, entry->origin);
}

static bool take_name(const char **names, const char *end, char *name, size_t size)
{
	size_t length = strnlen(*names, (size_t)(end - *names));

	if (*names + length == end || length >= size)
		return false;
	memcpy(name, *names, length);
	*names += length + 1;
	return true;
}

bool entry_read(const struct disk_record *record, struct disk_entry *entry)
{
	size_t mark_bytes = record->mark_count * sizeof(struct mark);

	if (record->record.size <= offsetof(struct disk_record, rest) + mark_bytes ||
	    record->mark_count > MAX_MARKS)
		return false;

	const char *names = record->rest + mark_bytes;
	const char *end = (const char *)record + record->record.size;

	*entry = (struct disk_entry){
		.uuid = record->uuid,
		.target = record->target,
		.size = record->size,
		.created = record->created,
		.instant = record->instant,
		.move = record->move,
		.sequence_offset = record->sequence_offset,
		.block_size = record->block_size,
		.kind = record->kind,
		.state = record->state,
		.thin = record->thin,
		.read_only = record->read_only,
		.mark_count = record->mark_count,
	};
	memcpy(entry->marks, record->rest, mark_bytes);
	return take_name(&names, end, entry->name, sizeof(entry->name)) &&
	       take_name(&names, end, entry->vm, sizeof(entry->vm)) &&
	       take_name(&names, end, entry->origin, sizeof(entry->origin)) &&
	       entry_is_valid(entry);
}

bool entry_is_valid(const struct disk_entry *entry)
{
	return (entry->kind == DISK_VOLUME || entry->kind == DISK_SNAPSHOT) &&
	       entry->state <= DISK_WIPING && entry->size > 0 && entry->size % MIB == 0 &&
	       entry->size / CLUSTER_BYTES <= MAX_CLUSTERS &&
	       (entry->block_size == SECTOR_BYTES || entry->block_size == BLOCK_BYTES);
}

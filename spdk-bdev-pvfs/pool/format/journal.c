/* SPDX-License-Identifier: BSD-3-Clause */
#include "journal.h"

#include "spdk/string.h"
#include "spdk/util.h"
#include "support/boot.h"
#include "support/fiber.h"

#define JOURNAL_VERSION 1

struct opening {
	struct journal *journal;
	int flags;
};

/* The folder may be one that all users can write to. */
static int map_file(void *argument)
{
	const struct opening *opening = argument;
	int fd = open(opening->journal->path, opening->flags | O_RDWR | O_NOFOLLOW | O_CLOEXEC,
		      0600);
	struct stat status;

	if (fd < 0)
		return -errno;

	int rc = fstat(fd, &status) || status.st_uid != geteuid() ?
			 -EPERM :
			 -posix_fallocate(fd, 0, sizeof(struct journal_file));

	if (!rc) {
		void *file = mmap(NULL, sizeof(struct journal_file), PROT_READ | PROT_WRITE,
				  MAP_SHARED | MAP_POPULATE, fd, 0);

		if (file == MAP_FAILED)
			rc = -errno;
		else
			opening->journal->file = file;
	}
	close(fd);
	return rc;
}

static int fail(const struct journal *journal, int rc, struct pvfs_error *error)
{
	return pvfs_fail(error, rc, "cannot use the pool's journal %s: %s", journal->path,
			 spdk_strerror(-rc));
}

int journal_open(struct journal *journal, const char *folder, const struct spdk_uuid *pool,
		 struct pvfs_error *error)
{
	char uuid[SPDK_UUID_STRING_LEN];

	spdk_uuid_fmt_lower(uuid, sizeof(uuid), pool);
	snprintf(journal->path, sizeof(journal->path), "%s/pvfs-%s.journal", folder, uuid);

	int rc = fiber_offload(map_file, &(struct opening){ journal, 0 });

	return rc && rc != -ENOENT ? fail(journal, rc, error) : 0;
}

static struct journal_identity identity_for(uint64_t session, uint64_t disk_sequence)
{
	struct journal_identity identity = { .version = JOURNAL_VERSION,
					     .session = session,
					     .disk_sequence = disk_sequence };

	snprintf(identity.boot, sizeof(identity.boot), "%s", boot_id());
	return identity;
}

int journal_reset(struct journal *journal, uint64_t session, uint64_t disk_sequence,
		  uint64_t position, struct pvfs_error *error)
{
	int rc = journal->file ? 0 : fiber_offload(map_file, &(struct opening){ journal, O_CREAT });

	if (rc)
		return fail(journal, rc, error);
	journal->file->identity = identity_for(session, disk_sequence);
	journal->file->head = journal->file->tail = position;
	journal->file->is_suspect = false;
	return 0;
}

static int remove_file(void *path)
{
	return unlink(path);
}

void journal_close(struct journal *journal, bool remove)
{
	if (!journal->file)
		return;
	munmap(journal->file, sizeof(*journal->file));
	journal->file = NULL;
	if (remove)
		fiber_offload(remove_file, journal->path);
}

bool journal_is_of(const struct journal *journal, uint64_t session)
{
	return session && journal->file && journal->file->identity.session == session;
}

bool journal_continues(const struct journal *journal, uint64_t session, uint64_t disk_sequence,
		       uint64_t position)
{
	const struct journal_file *file = journal->file;
	struct journal_identity identity = identity_for(session, disk_sequence);

	return journal_is_of(journal, session) && !file->is_suspect &&
	       memcmp(&file->identity, &identity, sizeof(identity)) == 0 &&
	       file->tail <= position && position <= file->head &&
	       file->head - file->tail <= JOURNAL_BYTES;
}

void journal_append(struct journal *journal, const struct record *record)
{
	struct journal_file *file = journal->file;
	uint64_t head = file->head, at = head % JOURNAL_BYTES;
	size_t first = spdk_min(record->size, JOURNAL_BYTES - at);

	memcpy(file->ring + at, record, first);
	memcpy(file->ring, (const uint8_t *)record + first, record->size - first);
	atomic_store_explicit(&file->head, head + record->size, memory_order_release);
}

static void copy_out(const struct journal_file *file, uint64_t position, void *bytes, size_t size)
{
	uint64_t at = position % JOURNAL_BYTES;
	size_t first = spdk_min(size, JOURNAL_BYTES - at);

	memcpy(bytes, file->ring + at, first);
	memcpy((uint8_t *)bytes + first, file->ring, size - first);
}

bool journal_read(const struct journal *journal, uint64_t position, union any_record *record)
{
	copy_out(journal->file, position, record, sizeof(record->record));

	size_t size = record->record.size;

	if (size < sizeof(record->record) || size > sizeof(*record) ||
	    position + size > journal->file->head)
		return false;
	copy_out(journal->file, position, record, size);
	return true;
}

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The records that are not yet in a pool's log, in a file in memory that outlives this process.
 *
 * A first write is acknowledged once its data has been written and its record is here. If pvfsd is
 * killed, the data is still there and the next pvfsd finds the record. If the power is cut, both
 * may be lost, as any unflushed write may. The records must then not be believed, so they count
 * only in the same boot, and only while the drive has kept its cache.
 *
 * A *position* counts the bytes of all records since the pool was made. For the application thread.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "records.h"

#define JOURNAL_BYTES (UINT64_C(1) << 20)

/* What must be the same for the records to count. */
struct journal_identity {
	uint64_t version;
	uint64_t session;	/* as in the pool's header */
	uint64_t disk_sequence; /* see pvfs_volume_info */
	char boot[40];
};

struct journal_file {
	struct journal_identity identity;
	_Atomic uint64_t head;	     /* the position after the last record */
	_Atomic uint64_t tail;	     /* all before it is durable in the log */
	_Atomic uint64_t is_suspect; /* the drive may have lost what the records point to */
	_Alignas(4096) uint8_t ring[JOURNAL_BYTES];
};

struct journal {
	struct journal_file *file; /* NULL until it is opened */
	char path[PATH_MAX];
};

/* The next three are for fibers. This one makes no file, and leaves `file` NULL if there is none.
 */
int journal_open(struct journal *journal, const char *folder, const struct spdk_uuid *pool,
		 struct pvfs_error *error);
/* Empties the journal, or makes it. */
int journal_reset(struct journal *journal, uint64_t session, uint64_t disk_sequence,
		  uint64_t position, struct pvfs_error *error);
void journal_close(struct journal *journal, bool remove);

/* Whether this host wrote it in that session, whatever has happened since. */
bool journal_is_of(const struct journal *journal, uint64_t session);
/* Whether it has all the records that follow a log which ends at `position`. */
bool journal_continues(const struct journal *journal, uint64_t session, uint64_t disk_sequence,
		       uint64_t position);

/* The caller has made sure of the room. */
void journal_append(struct journal *journal, const struct record *record);
/* False unless a whole record lies there. */
bool journal_read(const struct journal *journal, uint64_t position, union any_record *record);

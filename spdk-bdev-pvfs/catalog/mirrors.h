/* SPDX-License-Identifier: BSD-3-Clause */
/* The drives of a pool's record. For a fiber that holds the catalog's lock. */
#pragma once

#include "records.h"

struct attachment {
	const char *bdev;
	const char *replaces; /* or NULL: then a drive that is missing is replaced */
	bool force;	      /* over what the new one holds */
};

/* `*job` is the rebuild. A drive that the pool has already is tried again at once. */
int catalog_attach_drive(struct pool_record *record, const struct attachment *attachment,
			 uint64_t *job, struct pvfs_error *error);

/* If the pool is offline, it is opened on the other drive, which needs `accepts_loss`. */
int catalog_detach_drive(struct pool_record *record, const char *bdev, bool accepts_loss,
			 struct pvfs_error *error);

/* Whether it is an open mirror that lacks a drive. The second tries that one, if it is time to. */
bool pool_lacks_drive(const struct pool_record *record);
void pool_retry_drive(struct pool_record *record);

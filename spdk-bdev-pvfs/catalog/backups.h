/* SPDX-License-Identifier: BSD-3-Clause */
/* When each VM was last backed up, and when the next backup is due. With the catalog's lock. */
#pragma once

#include "records.h"

int catalog_note_backup(const char *vm, struct pvfs_error *error);
/* From now on. 0 expects none. */
int catalog_expect_backups(const char *vm, uint64_t max_age_s, struct pvfs_error *error);

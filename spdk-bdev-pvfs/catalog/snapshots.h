/* SPDX-License-Identifier: BSD-3-Clause */
/* Making and deleting snapshots. For a fiber that holds the catalog's lock. */
#pragma once

#include "pvfs/error.h"

int catalog_create_snapshot(const char *name, const char *volume, struct pvfs_error *error);
/* `reference` is NAME or POOL/NAME. */
int catalog_delete_snapshot(const char *reference, struct pvfs_error *error);

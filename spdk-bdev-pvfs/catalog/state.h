/* SPDX-License-Identifier: BSD-3-Clause */
/* The state file, which docs/formats.md describes. For the application thread. */
#pragma once

#include "pvfs/error.h"

/* Adds the file's records to the catalog, offline. From then on the catalog has a `state_path`. */
int state_load(const char *directory, struct pvfs_error *error);

/* For a fiber that holds the catalog's lock. Returns when the file is durable. */
int state_save(struct pvfs_error *error);
/* For a change that a pool has recorded, and that its next loading brings to the state file. */
void state_save_or_warn(void);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Which snapshot a name means. A pool that is offline keeps its names, or a name could come to
 * mean another VM's snapshot while that pool's drive is away. For a fiber that holds the
 * catalog's lock, except the reading.
 */
#pragma once

#include "records.h"

/* A `reference` is [POOL/][VOLUME@]NAME, and is refused if it could mean several snapshots. */
struct pool_disk *snapshot_find(const char *reference, struct pool_record **in,
				struct pvfs_error *error);
/* With a `name` of NULL, whether that volume's name has no snapshot at all. */
int snapshot_name_check_free(const char *volume, const char *name, struct pvfs_error *error);
/* Copies the names from the open pool into its record. */
void snapshot_names_remember(struct pool_record *record);

/* Writes all elements of the state file's `snapshots`. */
void snapshot_names_write(struct spdk_json_write_ctx *w);
/* Reads one of those elements. */
int snapshot_names_read(const struct spdk_json_val *object, struct pvfs_error *error);

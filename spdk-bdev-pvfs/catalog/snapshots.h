/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Making and deleting snapshots, and going back to one. A `reference` is [POOL/][VOLUME@]NAME. For
 * a fiber that holds the catalog's lock.
 */
#pragma once

#include "params.h"
#include "pool/snapshots.h"
#include "records.h"

/* Fills an order for each volume, with all but its name and state. Free the result. */
struct snapshot_order *snapshot_orders_for(const struct name_list *volumes,
					   struct pvfs_error *error);
/* As snapshot_find(), but refused if it is being moved. */
struct pool_disk *snapshot_find_at_rest(const char *reference, struct pool_record **in,
					struct pvfs_error *error);

int catalog_create_snapshots(const char *name, const struct name_list *volumes,
			     struct pvfs_error *error);
int catalog_delete_snapshot(const char *reference, struct pvfs_error *error);
int catalog_roll_back(const char *reference, struct pvfs_error *error);

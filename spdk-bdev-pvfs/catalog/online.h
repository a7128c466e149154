/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * From records to open pools and volumes, and back. A record owns what is opened for it. For a
 * fiber that holds the catalog's lock, or that the holder waits for.
 */
#pragma once

#include "records.h"

/* A failure to come online is left in the record's `why`. A `format` makes a new pool. */
int pool_bring_online(struct pool_record *record, const struct pool_format *format);
int volume_bring_online(struct volume_record *record);
void pool_take_offline(struct pool_record *record);
void volume_take_offline(struct volume_record *record);

/* NULL unless the volume is in a pool that is online. disk_if_online() also gives the reason. */
struct pool_disk *volume_disk(const struct volume_record *record);
struct pool_disk *disk_if_online(const struct volume_record *record, struct pvfs_error *error);

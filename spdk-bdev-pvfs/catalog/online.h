/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * From records to open pools and volumes, and back. A record owns what is opened for it. For a
 * fiber that holds the catalog's lock, or that the holder waits for.
 */
#pragma once

#include "records.h"

/* Makes its bdev again, if that is not there. */
int base_remake(const struct base *base, struct pvfs_error *why);

/*
 * Only reads the drives. `options` has the intent and its flags. A failure here, or in bringing a
 * volume online, is left in the record's `why`.
 */
struct pool_stack *pool_open_stack(struct pool_record *record, const struct stack_options *options);
/* Likewise on one drive of its mirror, whatever that lacks. */
struct pool_stack *pool_open_half(const struct pool_record *record, const struct base *base,
				  struct pvfs_error *error);
void pool_remember_bases(struct pool_record *record);
void pool_attach_stack(struct pool_record *record, struct pool_stack *stack);
int volume_bring_online(struct volume_record *record);
/* After a change that gave `rc`. If that is 0, it fails if the volume stays offline for now. */
int volume_reopen(struct volume_record *record, int rc, struct pvfs_error *error);
void pool_take_offline(struct pool_record *record);
void volume_take_offline(struct volume_record *record);

/* NULL, with the reason, unless the volume is in a pool that is online. */
struct pool_disk *disk_if_online(const struct volume_record *record, struct pvfs_error *error);
/* The same, and it is neither being imported nor being moved. */
struct pool_disk *disk_if_at_rest(const struct volume_record *record, struct pvfs_error *error);
/* For one that has its disk. */
struct volume_in_pool volume_place(const struct volume_record *record);

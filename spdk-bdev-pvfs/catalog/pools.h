/* SPDX-License-Identifier: BSD-3-Clause */
/* Making, importing and removing pools. For a fiber that holds the catalog's lock. */
#pragma once

#include "records.h"

/* Makes or imports one. `options` has the intent and its flags. */
struct pool_record *catalog_add_pool(const struct pool_spec *spec,
				     const struct stack_options *options, struct pvfs_error *error);
int catalog_grow_pool(const char *name, struct pvfs_error *error);
int catalog_set_scrub_interval(struct pool_record *record, uint64_t interval_s,
			       struct pvfs_error *error);
/* An open pool gets that secret in place of its own. One that is offline is opened with it. */
int catalog_set_pool_key(struct pool_record *record, const struct key_source *key,
			 struct pvfs_error *error);
int catalog_remove_pool(const char *name, struct pvfs_error *error);

/* Opens one that is in the state file. A failure is left in the record's `why`. */
int pool_resume(struct pool_record *record);

/* Adds and drops the records of an open pool's volumes, to match what it holds. */
int pool_match_records(struct pool_record *record, struct pvfs_error *error);

/* SPDX-License-Identifier: BSD-3-Clause */
/* Making, importing and removing pools. For a fiber that holds the catalog's lock. */
#pragma once

#include "records.h"

/* The format takes its name from `spec`, and a `cluster_bytes` of 0 means the default. */
int catalog_create_pool(const struct pool_spec *spec, struct pool_format format,
			struct pvfs_error *error);
struct pool_record *catalog_import_pool(const struct pool_spec *spec, struct pvfs_error *error);
int catalog_remove_pool(const char *name, struct pvfs_error *error);

/* Adds and drops the records of an open pool's volumes, to match its table. */
int pool_match_records(struct pool_record *record, struct pvfs_error *error);

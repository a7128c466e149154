/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A draft is a volume that an import is filling. It has a name of its own until it is whole, and
 * is deleted if its importer, its pool or this program goes away before that.
 *
 * For a fiber that holds the catalog's lock, except drafts_abandon().
 */
#pragma once

#include "policy.h"
#include "records.h"

/* `spec` has the volume's final name. The caller then gives the draft its importer, who may have
 * gone meanwhile. */
struct volume_record *catalog_begin_import(const struct volume_spec *spec, const void *importer,
					   struct pvfs_error *error);
int catalog_finish_import(const char *draft_name, bool read_only,
			  const struct policy_change *policy, struct pvfs_error *error);

/* An `importer` is only compared. NULL abandons the draft. */
void draft_set_importer(struct volume_record *draft, const void *importer);
void drafts_abandon(const void *importer);
void drafts_delete_abandoned(void);

/* SPDX-License-Identifier: BSD-3-Clause */
/* A volume's name, VM and kind. For a fiber that holds the catalog's lock. */
#pragma once

#include "records.h"

/* What is NULL stays. */
struct volume_change {
	const char *name, *new_name, *vm;
	bool thin, has_thin;
};

/* All of it, or nothing. Only the kind can change while it is attached. */
int catalog_change_volume(const struct volume_change *change, struct pvfs_error *error);

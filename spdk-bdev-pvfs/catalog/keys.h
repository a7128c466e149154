/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The secrets of remote bases: a file each in the state folder, which only our own user can read.
 * For a fiber that holds the catalog's lock.
 */
#pragma once

#include "pvfs/volume.h"

#define KEY_PATH_BYTES (PATH_MAX + PVFS_NAME_MAX + sizeof("/.key"))

/* Gives the file's path. */
int catalog_store_key(const char *name, const char *secret, char path[KEY_PATH_BYTES],
		      struct pvfs_error *error);
int catalog_forget_key(const char *name, struct pvfs_error *error);

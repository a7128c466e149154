/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A recipe is a JSON array of the stock RPC calls that make a base bdev again: picked from SPDK's
 * own record, and replayed. For the application thread.
 */
#pragma once

#include "pvfs/error.h"
#include "spdk/bdev.h"
#include "spdk/json.h"

/* The caller frees it. NULL if it cannot be had. */
char *recipe_for(struct spdk_bdev *bdev);
/* For a fiber. */
int recipe_follow(const char *recipe, struct pvfs_error *error);
/* The path or the PCI address that it names. False if there is none, or `recipe` is NULL. */
bool recipe_source(const char *recipe, char *source, size_t size);
bool recipe_is_remote(const char *recipe);
/* Whether the bdev or key that the call makes is there. */
bool recipe_call_is_done(const struct spdk_json_val *call);

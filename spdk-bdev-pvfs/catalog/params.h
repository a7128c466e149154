/* SPDX-License-Identifier: BSD-3-Clause */
/* The types of the parameters that the RPCs and the state file share. */
#pragma once

#include "pvfs/params.h"
#include "pvfs/volume.h"

/* For volumes, snapshots and pools. A name becomes a file name, and a word on command lines. */
bool name_is_valid(const char *name);

/* These store an allocated string. A recipe stays JSON text. */
extern const struct param_type param_name, param_recipe, param_secret, param_path;

#define MAX_LISTED_NAMES 128

struct name_list {
	size_t count;
	char names[MAX_LISTED_NAMES][PVFS_NAME_MAX + 1];
};

/* Stores an allocated list that is not empty. */
extern const struct param_type param_names;

/* These store a uint32_t. */
extern const struct param_type param_priority, param_weight, param_limit, param_block_size,
	param_cluster_kib, param_uid;

/* Given in MiB, and stored in bytes as a uint64_t. */
extern const struct param_type param_size_mib;

/* Stored in the `profile` of a struct pvfs_grant. */
extern const struct param_type param_profile;

/* The rows of a table for the struct pvfs_grant at `grant`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): offsetof() takes a member without any */
#define GRANT_PARAMS(container, grant)                                                             \
	PARAM_FLAGGED("client_uid", param_uid, container, grant.uid, grant.given, false),          \
		PARAM_OPTIONAL("client_profile", param_profile, container, grant.profile)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The rows of a table for the struct key_source at `key`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): as above */
#define KEY_PARAMS(container, key)                                                                 \
	PARAM_OPTIONAL("key_file", param_path, container, key.file),                               \
		PARAM_OPTIONAL("key_credential", param_name, container, key.credential)
/* NOLINTEND(bugprone-macro-parentheses) */

/* For a method whose only parameter is a `name`. */
struct name_params {
	const char *name;
};

extern const struct param name_table[];

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Making, changing and deleting volumes. A refusal leaves all as it was. For a fiber that holds the
 * catalog's lock.
 */
#pragma once

#include "policy.h"
#include "records.h"

int catalog_create_volume(const struct volume_spec *spec, const struct policy_change *policy,
			  struct pvfs_error *error);
/* The clone's pool, size and block size are those of the snapshot, which is [POOL/][VOLUME@]NAME.
 */
int catalog_clone_volume(const struct volume_spec *spec, const char *reference,
			 const struct policy_change *policy, struct pvfs_error *error);
int catalog_resize_volume(const char *name, uint64_t size, struct pvfs_error *error);

struct deletion {
	bool wipe;
	bool with_snapshots; /* only for a wipe */
};

/* A job finishes a wipe, and `*job` is then its id. */
int catalog_delete_volume(const char *name, struct deletion how, uint64_t *job,
			  struct pvfs_error *error);
int catalog_allow_client(const char *name, const struct pvfs_grant *grant,
			 struct pvfs_error *error);
int catalog_set_vm(const char *name, const struct policy_change *policy, struct pvfs_error *error);

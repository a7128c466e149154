/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Every parameter of the RPCs and every member of the state file, decoded so that a refusal names
 * the parameter and what it should be.
 */
#pragma once

#include "pvfs/volume.h"
#include "volume/vm.h"

enum argument {
	ARG_NAME = 1 << 0,
	ARG_VM = 1 << 1,
	ARG_BASE_BDEV = 1 << 2,
	ARG_POOL = 1 << 3,
	ARG_VOLUME = 1 << 4,
	ARG_SNAPSHOT = 1 << 5,
	ARG_PRIORITY = 1 << 6,
	ARG_WEIGHT = 1 << 7,
	ARG_BLOCK_SIZE = 1 << 8,
	ARG_SIZE_MIB = 1 << 9,
	ARG_SIZE_BYTES = 1 << 10,
	ARG_CLUSTER_KIB = 1 << 11,
	ARG_THIN = 1 << 12,
	ARG_READ_ONLY = 1 << 13,
	ARG_FORCE = 1 << 14,
	ARG_UUID = 1 << 15,
	ARG_RECIPE = 1 << 16,
	ARG_MAX_IOPS = 1 << 17,
	ARG_MAX_MBPS = 1 << 18,
	ARG_LATENCY_TARGET = 1 << 19,
	ARG_DEVICE = 1 << 20,
	ARG_CLIENT_UID = 1 << 21,
	ARG_CLIENT_PROFILE = 1 << 22,
	ARG_SECRET = 1 << 23,
	ARG_SNAPSHOT_AS_NAME = 1 << 24,

	ARGS_POLICY = ARG_PRIORITY | ARG_WEIGHT | ARG_MAX_IOPS | ARG_MAX_MBPS | ARG_LATENCY_TARGET,
	ARGS_GRANT = ARG_CLIENT_UID | ARG_CLIENT_PROFILE,
};

/* What was not given is zero. */
struct arguments {
	unsigned int given;
	char *name, *vm, *base_bdev, *pool, *volume, *snapshot, *device;
	char *recipe; /* as JSON text */
	char *secret;
	char *draft_of; /* no parameter: see catalog_begin_import() */
	struct sched_policy policy;
	struct pvfs_grant grant;
	uint32_t block_size, cluster_kib;
	uint64_t size_mib, size_bytes;
	bool thin, read_only, force;
	struct spdk_uuid uuid;
};

/* `object` may be NULL. Free the arguments whatever the result. */
int arguments_decode(const struct spdk_json_val *object, unsigned int required,
		     unsigned int optional, struct arguments *arguments, struct pvfs_error *error);
void arguments_free(struct arguments *arguments);

/* Changes those parts of the VM's policy that were given. */
void arguments_set_policy(const struct arguments *arguments, struct vm *vm);

/* For volumes, snapshots and pools. A name becomes a file name, and a word on command lines. */
bool name_is_valid(const char *name);

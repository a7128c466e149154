/* SPDX-License-Identifier: BSD-3-Clause */
#include "arguments.h"

#include "pool/bounds.h"
#include "spdk/util.h"
#include "support/json_text.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define MAX_SECRET 4096
#define MAX_LIMIT 100000000
#define MAX_SIZE_MIB (UINT64_C(1) << 30)

bool name_is_valid(const char *name)
{
	size_t length = strlen(name);

	return length > 0 && length <= PVFS_NAME_MAX && strchr(ALPHANUMERIC, name[0]) &&
	       strspn(name, ALPHANUMERIC "._-") == length;
}

static int decode_name(const struct spdk_json_val *value, void *out)
{
	return spdk_json_decode_string(value, out) || !name_is_valid(*(char **)out);
}

static int decode_priority(const struct spdk_json_val *value, void *out)
{
	uint32_t *priority = out;
	char *name = spdk_json_strdup(value);

	*priority = name ? vm_priority_from_name(name) : SCHED_PRIORITIES;
	free(name);
	return *priority == SCHED_PRIORITIES;
}

static int decode_weight(const struct spdk_json_val *value, void *out)
{
	const uint32_t *weight = out;

	return spdk_json_decode_uint32(value, out) || *weight < 1 || *weight > VM_MAX_WEIGHT;
}

static int decode_limit(const struct spdk_json_val *value, void *out)
{
	return spdk_json_decode_uint32(value, out) || *(const uint32_t *)out > MAX_LIMIT;
}

static int decode_block_size(const struct spdk_json_val *value, void *out)
{
	const uint32_t *size = out;

	return spdk_json_decode_uint32(value, out) || (*size != 512 && *size != 4096);
}

static int decode_size_mib(const struct spdk_json_val *value, void *out)
{
	const uint64_t *size = out;

	return spdk_json_decode_uint64(value, out) || *size < 1 || *size > MAX_SIZE_MIB;
}

static int decode_cluster_kib(const struct spdk_json_val *value, void *out)
{
	const uint32_t *size = out;

	return spdk_json_decode_uint32(value, out) || !spdk_u32_is_pow2(*size) ||
	       *size < POOL_MIN_CLUSTER_BYTES >> 10 || *size > POOL_MAX_CLUSTER_BYTES >> 10;
}

static int decode_recipe(const struct spdk_json_val *value, void *out)
{
	char **text = out;

	*text = value->type == SPDK_JSON_VAL_ARRAY_BEGIN ? json_text_of(value) : NULL;
	return !*text;
}

static int decode_client_uid(const struct spdk_json_val *value, void *out)
{
	struct pvfs_grant *grant = out;

	grant->given = true;
	return spdk_json_decode_uint32(value, &grant->uid) || grant->uid == UINT32_MAX;
}

static int decode_profile(const struct spdk_json_val *value, void *out)
{
	char *profile = out;

	return !json_copy_string(value, profile, PVFS_PROFILE_MAX + 1) || !*profile ||
	       profile[strspn(profile, ALPHANUMERIC "._-/")];
}

static int decode_secret(const struct spdk_json_val *value, void *out)
{
	return value->len == 0 || value->len > MAX_SECRET || spdk_json_decode_string(value, out);
}

#define A_NAME "1 to 63 letters, digits, '.', '_' or '-', and begin with a letter or digit"
#define A_LIMIT "a whole number up to 100000000, or 0 for none"
#define AT(member) offsetof(struct arguments, member)

static const struct parameter {
	enum argument flag;
	const char *name;
	size_t offset;
	spdk_json_decode_fn decode;
	const char *expected; /* completes "'name' must be ..." */
} parameters[] = {
	{ ARG_NAME, "name", AT(name), decode_name, A_NAME },
	{ ARG_VM, "vm", AT(vm), spdk_json_decode_string, "a string" },
	{ ARG_BASE_BDEV, "base_bdev", AT(base_bdev), spdk_json_decode_string, "a string" },
	{ ARG_POOL, "pool", AT(pool), spdk_json_decode_string, "a string" },
	{ ARG_VOLUME, "volume", AT(volume), spdk_json_decode_string, "a string" },
	{ ARG_SNAPSHOT, "snapshot", AT(snapshot), spdk_json_decode_string, "a string" },
	{ ARG_SNAPSHOT_AS_NAME, "name", AT(snapshot), spdk_json_decode_string, "a string" },
	{ ARG_PRIORITY, "priority", AT(policy.priority), decode_priority, "high, normal or low" },
	{ ARG_WEIGHT, "weight", AT(policy.weight), decode_weight,
	  "a whole number from 1 to 10000" },
	{ ARG_MAX_IOPS, "max_iops", AT(policy.max_iops), decode_limit, A_LIMIT },
	{ ARG_MAX_MBPS, "max_mbps", AT(policy.max_mbps), decode_limit, A_LIMIT },
	{ ARG_LATENCY_TARGET, "latency_target_us", AT(policy.latency_us), decode_limit, A_LIMIT },
	{ ARG_DEVICE, "device", AT(device), decode_name, A_NAME },
	{ ARG_BLOCK_SIZE, "block_size", AT(block_size), decode_block_size, "512 or 4096" },
	{ ARG_SIZE_MIB, "size_mib", AT(size_mib), decode_size_mib,
	  "a whole number from 1 to 2^30" },
	{ ARG_SIZE_BYTES, "size_bytes", AT(size_bytes), spdk_json_decode_uint64, "a whole number" },
	{ ARG_CLUSTER_KIB, "cluster_kib", AT(cluster_kib), decode_cluster_kib,
	  "a power of two from 64 to 65536" },
	{ ARG_THIN, "thin", AT(thin), spdk_json_decode_bool, "true or false" },
	{ ARG_READ_ONLY, "read_only", AT(read_only), spdk_json_decode_bool, "true or false" },
	{ ARG_FORCE, "force", AT(force), spdk_json_decode_bool, "true or false" },
	{ ARG_UUID, "uuid", AT(uuid), spdk_json_decode_uuid, "a UUID" },
	{ ARG_CLIENT_UID, "client_uid", AT(grant), decode_client_uid, "a user's number" },
	{ ARG_CLIENT_PROFILE, "client_profile", AT(grant.profile), decode_profile,
	  "1 to 127 letters, digits, '.', '_', '-' or '/'" },
	{ ARG_RECIPE, "recipe", AT(recipe), decode_recipe, "a list of calls" },
	{ ARG_SECRET, "secret", AT(secret), decode_secret, "a string of 1 to 4096 bytes" },
};

static int decode_member(const struct spdk_json_val *name, unsigned int allowed,
			 struct arguments *arguments, struct pvfs_error *error)
{
	for (size_t i = 0; i < SPDK_COUNTOF(parameters); i++) {
		const struct parameter *parameter = &parameters[i];

		if (!(allowed & parameter->flag) || !spdk_json_strequal(name, parameter->name))
			continue;
		if (arguments->given & parameter->flag)
			return pvfs_fail(error, -EINVAL, "'%s' is given twice", parameter->name);
		arguments->given |= parameter->flag;
		if (parameter->decode(name + 1, (char *)arguments + parameter->offset))
			return pvfs_fail(error, -EINVAL, "'%s' must be %s", parameter->name,
					 parameter->expected);
		return 0;
	}
	return pvfs_fail(error, -EINVAL, "unknown parameter '%.*s'", (int)name->len,
			 (const char *)name->start);
}

int arguments_decode(const struct spdk_json_val *object, unsigned int required,
		     unsigned int optional, struct arguments *arguments, struct pvfs_error *error)
{
	*arguments = (struct arguments){ 0 };
	if (object && object->type != SPDK_JSON_VAL_OBJECT_BEGIN)
		return pvfs_fail(error, -EINVAL, "the parameters must be an object");

	for (size_t at = 1; object && at <= object->len;
	     at += 1 + spdk_json_val_len(&object[at + 1])) {
		if (decode_member(&object[at], required | optional, arguments, error))
			return error->code;
	}
	for (size_t i = 0; i < SPDK_COUNTOF(parameters); i++) {
		if (required & ~arguments->given & parameters[i].flag)
			return pvfs_fail(error, -EINVAL, "'%s' is missing", parameters[i].name);
	}
	return 0;
}

void arguments_set_policy(const struct arguments *arguments, struct vm *vm)
{
	const struct sched_policy *given = &arguments->policy;
	struct sched_policy policy = sched_vm_policy(&vm->sched);

	if (arguments->given & ARG_PRIORITY)
		policy.priority = given->priority;
	if (arguments->given & ARG_WEIGHT)
		policy.weight = given->weight;
	if (arguments->given & ARG_MAX_IOPS)
		policy.max_iops = given->max_iops;
	if (arguments->given & ARG_MAX_MBPS)
		policy.max_mbps = given->max_mbps;
	if (arguments->given & ARG_LATENCY_TARGET)
		policy.latency_us = given->latency_us;
	sched_vm_set(&vm->sched, &policy);
}

void arguments_free(struct arguments *arguments)
{
	free(arguments->name);
	free(arguments->vm);
	free(arguments->base_bdev);
	free(arguments->pool);
	free(arguments->volume);
	free(arguments->snapshot);
	free(arguments->device);
	free(arguments->recipe);
	free(arguments->secret);
	free(arguments->draft_of);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "params.h"

#include "spdk/util.h"
#include "support/json_text.h"
#include "volume/vm.h"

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

static int decode_names(const struct spdk_json_val *value, void *out)
{
	struct name_list *list = *(struct name_list **)out = calloc(1, sizeof(*list));

	if (!list || value->type != SPDK_JSON_VAL_ARRAY_BEGIN)
		return -EINVAL;
	for (const struct spdk_json_val *name = NULL; (name = json_element(value, name));
	     list->count++) {
		if (list->count == MAX_LISTED_NAMES ||
		    !json_copy_string(name, list->names[list->count], sizeof(*list->names)))
			return -EINVAL;
	}
	return list->count == 0;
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
	uint64_t mib;

	if (spdk_json_decode_uint64(value, &mib) || mib < 1 || mib > MAX_SIZE_MIB)
		return -EINVAL;
	*(uint64_t *)out = mib << 20;
	return 0;
}

static int decode_cluster_kib(const struct spdk_json_val *value, void *out)
{
	uint32_t kib;

	if (spdk_json_decode_uint32(value, &kib) || !spdk_u32_is_pow2(kib) || kib < 64 ||
	    kib > 65536)
		return -EINVAL;
	*(uint32_t *)out = kib;
	return 0;
}

static int decode_recipe(const struct spdk_json_val *value, void *out)
{
	char **text = out;

	*text = value->type == SPDK_JSON_VAL_ARRAY_BEGIN ? json_text_of(value) : NULL;
	return !*text;
}

static int decode_uid(const struct spdk_json_val *value, void *out)
{
	return spdk_json_decode_uint32(value, out) || *(const uint32_t *)out == UINT32_MAX;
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

static int decode_path(const struct spdk_json_val *value, void *out)
{
	return value->len >= PATH_MAX || spdk_json_decode_string(value, out) ||
	       **(char **)out != '/';
}

const struct param_type param_path = { decode_path, "must be an absolute path", true };
const struct param_type param_name = {
	decode_name,
	"must be 1 to 63 letters, digits, '.', '_' or '-', and begin with a letter or digit", true
};
const struct param_type param_names = { decode_names, "must be a list of 1 to 128 names", true };
const struct param_type param_recipe = { decode_recipe, "must be a list of calls", true };
const struct param_type param_secret = { decode_secret, "must be a string of 1 to 4096 bytes",
					 true };
const struct param_type param_priority = { decode_priority, "must be high, normal or low", false };
const struct param_type param_weight = { decode_weight, "must be a whole number from 1 to 10000",
					 false };
const struct param_type param_limit = { decode_limit,
					"must be a whole number up to 100000000, or 0 for none",
					false };
const struct param_type param_block_size = { decode_block_size, "must be 512 or 4096", false };
const struct param_type param_cluster_kib = { decode_cluster_kib,
					      "must be a power of two from 64 to 65536", false };
const struct param_type param_uid = { decode_uid, "must be a user's number", false };
const struct param_type param_size_mib = { decode_size_mib, "must be a whole number from 1 to 2^30",
					   false };
const struct param_type param_profile = { decode_profile,
					  "must be 1 to 127 letters, digits, '.', '_', '-' or '/'",
					  false };

const struct param name_table[] = {
	PARAM_REQUIRED("name", param_name, struct name_params, name),
	PARAMS_END,
};

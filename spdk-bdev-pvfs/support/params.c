/* SPDX-License-Identifier: BSD-3-Clause */
#include "pvfs/params.h"

const struct param_type param_string = { spdk_json_decode_string, "must be a string", true };
const struct param_type param_bool = { spdk_json_decode_bool, "must be true or false", false };
const struct param_type param_uint64 = { spdk_json_decode_uint64, "must be a whole number", false };
const struct param_type param_uuid = { spdk_json_decode_uuid, "must be a UUID", false };

/* `given` has a bit for each row of the table. */
static int decode_member(const struct param *table, const struct spdk_json_val *name, char *out,
			 uint64_t *given, struct pvfs_error *error)
{
	const struct param *param = table;

	while (param->name && !spdk_json_strequal(name, param->name))
		param++;
	if (!param->name)
		return pvfs_fail(error, -EINVAL, "unknown parameter '%.*s'", (int)name->len,
				 (const char *)name->start);

	uint64_t bit = UINT64_C(1) << (param - table);

	if (*given & bit)
		return pvfs_fail(error, -EINVAL, "'%s' is given twice", param->name);
	*given |= bit;
	if (param->type->decode(name + 1, out + param->offset))
		return pvfs_fail(error, -EINVAL, "'%s' %s", param->name, param->type->refusal);
	if (param->flagged)
		*(bool *)(out + param->flag_offset) = true;
	return 0;
}

int params_decode(const struct param *table, const struct spdk_json_val *object, void *out,
		  struct pvfs_error *error)
{
	uint64_t given = 0;

	if (object && object->type != SPDK_JSON_VAL_OBJECT_BEGIN)
		return pvfs_fail(error, -EINVAL, "the parameters must be an object");

	for (size_t at = 1; object && at <= object->len;
	     at += 1 + spdk_json_val_len(&object[at + 1])) {
		if (decode_member(table, &object[at], out, &given, error))
			return error->code;
	}
	for (size_t i = 0; table[i].name; i++) {
		if (table[i].required && !(given & UINT64_C(1) << i))
			return pvfs_fail(error, -EINVAL, "'%s' is missing", table[i].name);
	}
	return 0;
}

void params_free(const struct param *table, void *out)
{
	for (const struct param *param = table; param->name; param++) {
		if (param->type->allocates)
			free(*(void **)((char *)out + param->offset));
	}
}

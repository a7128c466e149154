/* SPDX-License-Identifier: BSD-3-Clause */
#include "params.h"

static int decode_member(const struct spdk_json_val *name, const struct param *table, size_t count,
			 uint64_t *seen, void *out, struct pvfs_error *error)
{
	for (size_t i = 0; i < count; i++) {
		const struct param *param = &table[i];

		if (!spdk_json_strequal(name, param->name))
			continue;
		if (*seen & UINT64_C(1) << i)
			return pvfs_fail(error, -EINVAL, "'%s' is given twice", param->name);
		*seen |= UINT64_C(1) << i;
		if (param->decode(name + 1, (char *)out + param->offset))
			return pvfs_fail(error, -EINVAL, "'%s' must be %s", param->name,
					 param->expected);
		return 0;
	}
	return pvfs_fail(error, -EINVAL, "unknown parameter '%.*s'", (int)name->len,
			 (const char *)name->start);
}

static int decode(const struct spdk_json_val *params, const struct param *table, size_t count,
		  void *out, struct pvfs_error *error)
{
	uint64_t seen = 0;

	if (params && params->type != SPDK_JSON_VAL_OBJECT_BEGIN)
		return pvfs_fail(error, -EINVAL, "'params' must be an object");

	for (size_t at = 1; params && at <= params->len;
	     at += 1 + spdk_json_val_len(&params[at + 1])) {
		if (decode_member(&params[at], table, count, &seen, out, error))
			return error->code;
	}
	for (size_t i = 0; i < count; i++) {
		if (table[i].required && !(seen & UINT64_C(1) << i))
			return pvfs_fail(error, -EINVAL, "'%s' is missing", table[i].name);
	}
	return 0;
}

bool params_decode(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params,
		   const struct param *table, size_t count, void *out)
{
	struct pvfs_error error;

	if (decode(params, table, count, out, &error) == 0)
		return true;
	params_send_error(request, &error);
	return false;
}

void params_send_error(struct spdk_jsonrpc_request *request, const struct pvfs_error *error)
{
	int code = error->code == -EINVAL ? SPDK_JSONRPC_ERROR_INVALID_PARAMS : error->code;

	spdk_jsonrpc_send_error_response(request, code, error->text);
}

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Decoding a JSON object into a struct, by a table. A refusal names the member and what it should
 * be. It never repeats a value, which may be a key. For any thread.
 */
#pragma once

#include "pvfs/error.h"
#include "spdk/json.h"

struct param_type {
	spdk_json_decode_fn decode;
	const char *refusal; /* follows the parameter's name, as in "must be a string" */
	bool allocates;	     /* it stores a pointer, which params_free() frees */
};

extern const struct param_type param_string, param_bool, param_uint64, param_uuid;

/* A table has up to 64 of these, and ends with PARAMS_END. */
struct param {
	const char *name;
	const struct param_type *type;
	size_t offset;
	bool required;
	bool flagged; /* the bool at `flag_offset` is set if the parameter is given */
	size_t flag_offset;
};

#define PARAM_REQUIRED(name, type, container, member)                                              \
	{ name, &(type), offsetof(container, member), true, false, 0 }
#define PARAM_OPTIONAL(name, type, container, member)                                              \
	{ name, &(type), offsetof(container, member), false, false, 0 }
/* For a parameter whose zero value does not mean that it was left out. */
#define PARAM_FLAGGED(name, type, container, member, flag, required)                               \
	{ name, &(type), offsetof(container, member), required, true, offsetof(container, flag) }
#define PARAMS_END { 0 }

/* `object` may be NULL. `out` starts as zeros, and needs params_free() whatever the result. */
int params_decode(const struct param *table, const struct spdk_json_val *object, void *out,
		  struct pvfs_error *error);
void params_free(const struct param *table, void *out);

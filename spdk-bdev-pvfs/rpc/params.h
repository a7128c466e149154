/* SPDX-License-Identifier: BSD-3-Clause */
/* RPC parameters, decoded so that a refusal names the parameter and what it should be. */
#pragma once

#include "pvfs/error.h"
#include "spdk/jsonrpc.h"

struct param {
	const char *name;
	size_t offset;
	spdk_json_decode_fn decode;
	const char *expected; /* completes "'name' must be ..." */
	bool required;
};

/* On failure it answers the request. Either way the caller frees the strings in `out`. */
bool params_decode(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params,
		   const struct param *table, size_t count, void *out);

void params_send_error(struct spdk_jsonrpc_request *request, const struct pvfs_error *error);

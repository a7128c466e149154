/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods for the secrets of remote bases. */
#include "catalog/keys.h"

#include "catalog/params.h"
#include "guards.h"

struct store_params {
	const char *name, *secret;
};

static const struct param store_table[] = {
	PARAM_REQUIRED("name", param_name, struct store_params, name),
	PARAM_REQUIRED("secret", param_secret, struct store_params, secret),
	PARAMS_END,
};

static int store_key(struct rpc_call *call, struct pvfs_error *error)
{
	const struct store_params *params = call->params;
	char path[KEY_PATH_BYTES];

	if (catalog_store_key(params->name, params->secret, path, error))
		return error->code;
	return rpc_reply_string(call, path);
}
PVFS_RPC(pvfs_key_store, .handler = store_key, .guard = with_catalog_lock,
	 RPC_PARAMS(struct store_params, store_table))

static int forget_key(struct rpc_call *call, struct pvfs_error *error)
{
	const struct name_params *params = call->params;

	return catalog_forget_key(params->name, error);
}
PVFS_RPC(pvfs_key_forget, .handler = forget_key, .guard = with_catalog_lock,
	 RPC_PARAMS(struct name_params, name_table))

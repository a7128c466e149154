/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods for pools. */
#include "catalog/pools.h"

#include "catalog/params.h"
#include "guards.h"
#include "listings.h"

struct create_params {
	struct pool_spec spec;
	struct pool_format format;
};

static const struct param create_table[] = {
	PARAM_REQUIRED("name", param_name, struct create_params, spec.name),
	PARAM_REQUIRED("base_bdev", param_string, struct create_params, spec.base.bdev),
	PARAM_OPTIONAL("device", param_name, struct create_params, spec.base.device),
	PARAM_OPTIONAL("cluster_kib", param_cluster_kib, struct create_params,
		       format.cluster_bytes),
	PARAM_OPTIONAL("force", param_bool, struct create_params, format.force),
	PARAMS_END,
};

static int create_pool(struct rpc_call *call, struct pvfs_error *error)
{
	const struct create_params *params = call->params;

	if (catalog_create_pool(&params->spec, params->format, error))
		return error->code;
	return rpc_reply_string(call, params->spec.name);
}
PVFS_RPC(pvfs_pool_create, .handler = create_pool, .guard = with_catalog_lock,
	 RPC_PARAMS(struct create_params, create_table))

static const struct param import_table[] = {
	PARAM_REQUIRED("base_bdev", param_string, struct pool_spec, base.bdev),
	PARAM_OPTIONAL("name", param_name, struct pool_spec, name),
	PARAM_OPTIONAL("device", param_name, struct pool_spec, base.device),
	PARAMS_END,
};

static int import_pool(struct rpc_call *call, struct pvfs_error *error)
{
	const struct pool_spec *params = call->params;
	const struct pool_record *record = catalog_import_pool(params, error);

	if (!record)
		return error->code;
	return rpc_reply_string(call, record->name);
}
PVFS_RPC(pvfs_pool_import, .handler = import_pool, .guard = with_catalog_lock,
	 RPC_PARAMS(struct pool_spec, import_table))

static int remove_pool(struct rpc_call *call, struct pvfs_error *error)
{
	const struct name_params *params = call->params;

	return catalog_remove_pool(params->name, error);
}
PVFS_RPC(pvfs_pool_remove, .handler = remove_pool, .guard = with_catalog_lock,
	 RPC_PARAMS(struct name_params, name_table))

static int reply_with_pools(struct rpc_call *call, struct pvfs_error *error)
{
	return rpc_reply_array(call, list_pools);
}
PVFS_RPC(pvfs_pool_list, .handler = reply_with_pools, .guard = without_catalog_lock)

/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods for pools. */
#include "catalog/pools.h"

#include "catalog/params.h"
#include "guards.h"
#include "listings.h"
#include "pool/check.h"

struct pool_params {
	struct pool_spec spec;
	struct pool_options options;
	uint32_t largest_cluster_kib; /* every pool meets this */
};

static int add_pool(struct rpc_call *call, enum pool_intent intent, struct pvfs_error *error)
{
	struct pool_params *params = call->params;

	params->options.intent = intent;

	const struct pool_record *record = catalog_add_pool(&params->spec, params->options, error);

	if (!record)
		return error->code;
	return rpc_reply_string(call, record->name);
}

static const struct param create_table[] = {
	PARAM_REQUIRED("name", param_name, struct pool_params, spec.name),
	PARAM_REQUIRED("base_bdev", param_string, struct pool_params, spec.base.bdev),
	PARAM_OPTIONAL("device", param_name, struct pool_params, spec.base.device),
	PARAM_OPTIONAL("cluster_kib", param_cluster_kib, struct pool_params, largest_cluster_kib),
	PARAM_OPTIONAL("force", param_bool, struct pool_params, options.force),
	PARAM_OPTIONAL("sparse", param_bool, struct pool_params, options.is_sparse),
	PARAMS_END,
};

static int create_pool(struct rpc_call *call, struct pvfs_error *error)
{
	return add_pool(call, POOL_CREATE, error);
}
PVFS_RPC(pvfs_pool_create, .handler = create_pool, .guard = with_catalog_lock,
	 RPC_PARAMS(struct pool_params, create_table))

static const struct param import_table[] = {
	PARAM_REQUIRED("base_bdev", param_string, struct pool_params, spec.base.bdev),
	PARAM_OPTIONAL("name", param_name, struct pool_params, spec.name),
	PARAM_OPTIONAL("device", param_name, struct pool_params, spec.base.device),
	PARAM_OPTIONAL("force", param_bool, struct pool_params, options.force),
	PARAMS_END,
};

static int import_pool(struct rpc_call *call, struct pvfs_error *error)
{
	return add_pool(call, POOL_IMPORT, error);
}
PVFS_RPC(pvfs_pool_import, .handler = import_pool, .guard = with_catalog_lock,
	 RPC_PARAMS(struct pool_params, import_table))

static int grow_pool(struct rpc_call *call, struct pvfs_error *error)
{
	const struct name_params *params = call->params;

	return catalog_grow_pool(params->name, error);
}
PVFS_RPC(pvfs_pool_grow, .handler = grow_pool, .guard = with_catalog_lock,
	 RPC_PARAMS(struct name_params, name_table))

static int check_pool(struct rpc_call *call, struct pvfs_error *error)
{
	const struct name_params *params = call->params;
	const struct pool_record *record = pool_record_find(params->name, error);
	struct pool *pool = record ? pool_if_online(record, error) : NULL;
	struct pool_report report;

	if (!pool || pool_check(pool, &report, error))
		return error->code;

	struct spdk_json_write_ctx *w = rpc_reply(call);

	spdk_json_write_object_begin(w);
	spdk_json_write_named_uint64(w, "pages", report.pages);
	spdk_json_write_named_uint64(w, "repaired_pages", report.repaired);
	spdk_json_write_named_uint64(w, "volumes_and_snapshots", report.disks);
	spdk_json_write_object_end(w);
	return 0;
}
PVFS_RPC(pvfs_pool_check, .handler = check_pool, .guard = without_catalog_lock,
	 RPC_PARAMS(struct name_params, name_table))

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

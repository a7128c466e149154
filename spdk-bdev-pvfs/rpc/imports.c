/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods that import an image. A draft lasts only as long as its caller's connection. */
#include "catalog/drafts.h"
#include "catalog/params.h"
#include "connections.h"
#include "guards.h"

static const struct param begin_table[] = {
	PARAM_REQUIRED("name", param_name, struct volume_spec, name),
	PARAM_REQUIRED("vm", param_string, struct volume_spec, vm),
	PARAM_REQUIRED("pool", param_string, struct volume_spec, pool),
	PARAM_REQUIRED("size_mib", param_size_mib, struct volume_spec, size),
	PARAM_OPTIONAL("thin", param_bool, struct volume_spec, thin),
	PARAM_OPTIONAL("block_size", param_block_size, struct volume_spec, block_size),
	PARAM_FLAGGED("uuid", param_uuid, struct volume_spec, uuid, has_uuid, false),
	PARAMS_END,
};

static int begin_import(struct rpc_call *call, struct pvfs_error *error)
{
	const struct volume_spec *params = call->params;
	struct volume_record *draft = catalog_begin_import(params, connection_watch(call), error);

	if (!draft)
		return error->code;
	draft_set_importer(draft, connection_watch(call));
	return rpc_reply_string(call, draft->name);
}
PVFS_RPC(bdev_pvfs_import_begin, .handler = begin_import, .guard = with_catalog_lock,
	 RPC_PARAMS(struct volume_spec, begin_table))

struct finish_params {
	const char *name;
	bool read_only;
	struct policy_change policy;
};

static const struct param finish_table[] = {
	PARAM_REQUIRED("name", param_name, struct finish_params, name),
	PARAM_OPTIONAL("read_only", param_bool, struct finish_params, read_only),
	POLICY_PARAMS(struct finish_params, policy, false),
	PARAMS_END,
};

static int finish_import(struct rpc_call *call, struct pvfs_error *error)
{
	const struct finish_params *params = call->params;

	return catalog_finish_import(params->name, params->read_only, &params->policy, error);
}
PVFS_RPC(bdev_pvfs_import_finish, .handler = finish_import, .guard = with_catalog_lock,
	 RPC_PARAMS(struct finish_params, finish_table))

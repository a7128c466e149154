/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods that import an image. A draft lasts only as long as its caller's connection. */
#include "catalog/drafts.h"
#include "catalog/params.h"
#include "guards.h"

static void connection_closed(struct spdk_jsonrpc_server_conn *connection, void *unused)
{
	drafts_abandon(connection);
}

static void tie_to_connection(struct volume_record *draft, struct spdk_jsonrpc_request *request)
{
	/* NULL if it has closed meanwhile. */
	struct spdk_jsonrpc_server_conn *connection = spdk_jsonrpc_get_conn(request);

	if (connection)
		spdk_jsonrpc_conn_add_close_cb(connection, connection_closed, NULL);
	draft_set_importer(draft, connection);
}

static const struct param begin_table[] = {
	PARAM_REQUIRED("name", param_name, struct volume_spec, name),
	PARAM_REQUIRED("vm", param_string, struct volume_spec, vm),
	PARAM_REQUIRED("pool", param_string, struct volume_spec, pool),
	PARAM_REQUIRED("size_mib", param_size_mib, struct volume_spec, size),
	PARAM_OPTIONAL("thin", param_bool, struct volume_spec, thin),
	PARAM_OPTIONAL("block_size", param_block_size, struct volume_spec, block_size),
	PARAMS_END,
};

static int begin_import(struct rpc_call *call, struct pvfs_error *error)
{
	const struct volume_spec *params = call->params;
	struct volume_record *draft = catalog_begin_import(params, error);

	if (!draft)
		return error->code;
	tie_to_connection(draft, call->request);
	return rpc_reply_string(call, draft->name);
}
PVFS_RPC(bdev_pvfs_import_begin, .handler = begin_import, .guard = with_catalog_lock,
	 RPC_PARAMS(struct volume_spec, begin_table))

static int finish_import(struct rpc_call *call, struct pvfs_error *error)
{
	const struct name_params *params = call->params;

	return catalog_finish_import(params->name, error);
}
PVFS_RPC(bdev_pvfs_import_finish, .handler = finish_import, .guard = with_catalog_lock,
	 RPC_PARAMS(struct name_params, name_table))

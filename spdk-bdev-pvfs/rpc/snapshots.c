/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods for snapshots. */
#include "catalog/snapshots.h"

#include "catalog/params.h"
#include "guards.h"
#include "listings.h"

struct create_params {
	const char *name, *volume;
};

static const struct param create_table[] = {
	PARAM_REQUIRED("name", param_name, struct create_params, name),
	PARAM_REQUIRED("volume", param_string, struct create_params, volume),
	PARAMS_END,
};

static int create_snapshot(struct rpc_call *call, struct pvfs_error *error)
{
	const struct create_params *params = call->params;

	if (catalog_create_snapshot(params->name, params->volume, error))
		return error->code;
	return rpc_reply_string(call, params->name);
}
PVFS_RPC(pvfs_snapshot_create, .handler = create_snapshot, .guard = with_catalog_lock,
	 RPC_PARAMS(struct create_params, create_table))

/* Any string, since it may be POOL/NAME. */
static const struct param reference_table[] = {
	PARAM_REQUIRED("name", param_string, struct name_params, name),
	PARAMS_END,
};

static int delete_snapshot(struct rpc_call *call, struct pvfs_error *error)
{
	const struct name_params *params = call->params;

	return catalog_delete_snapshot(params->name, error);
}
PVFS_RPC(pvfs_snapshot_delete, .handler = delete_snapshot, .guard = with_catalog_lock,
	 RPC_PARAMS(struct name_params, reference_table))

static int reply_with_snapshots(struct rpc_call *call, struct pvfs_error *error)
{
	return rpc_reply_array(call, list_snapshots);
}
PVFS_RPC(pvfs_snapshot_list, .handler = reply_with_snapshots, .guard = without_catalog_lock)

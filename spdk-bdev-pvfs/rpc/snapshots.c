/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods for snapshots. */
#include "catalog/snapshots.h"

#include "guards.h"
#include "listings.h"

struct create_params {
	const char *name, *volume;
	const struct name_list *volumes;
};

static const struct param create_table[] = {
	PARAM_REQUIRED("name", param_name, struct create_params, name),
	PARAM_OPTIONAL("volume", param_name, struct create_params, volume),
	PARAM_OPTIONAL("volumes", param_names, struct create_params, volumes),
	PARAMS_END,
};

static int create_snapshot(struct rpc_call *call, struct pvfs_error *error)
{
	const struct create_params *params = call->params;
	struct name_list one = { .count = 1 };

	if (!params->volume == !params->volumes)
		return pvfs_fail(error, -EINVAL, "give either 'volume' or 'volumes'");
	snprintf(one.names[0], sizeof(one.names[0]), "%s", params->volume ?: "");
	if (catalog_create_snapshots(params->name, params->volumes ?: &one, error))
		return error->code;
	return rpc_reply_string(call, params->name);
}
PVFS_RPC(pvfs_snapshot_create, .handler = create_snapshot, .guard = with_catalog_lock,
	 RPC_PARAMS(struct create_params, create_table))

/* Any string, since it may be POOL/VOLUME@NAME. */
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

static int roll_back(struct rpc_call *call, struct pvfs_error *error)
{
	const struct name_params *params = call->params;

	return catalog_roll_back(params->name, error);
}
PVFS_RPC(pvfs_snapshot_rollback, .handler = roll_back, .guard = with_catalog_lock,
	 RPC_PARAMS(struct name_params, reference_table))

static int reply_with_snapshots(struct rpc_call *call, struct pvfs_error *error)
{
	return rpc_reply_array(call, list_snapshots);
}
PVFS_RPC(pvfs_snapshot_list, .handler = reply_with_snapshots, .guard = without_catalog_lock)

/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods for volumes and their VMs. */
#include "catalog/volumes.h"

#include "catalog/moves.h"
#include "catalog/volume_changes.h"
#include "guards.h"
#include "listings.h"

struct create_params {
	struct volume_spec spec;
	struct policy_change policy;
};

static const struct param create_table[] = {
	PARAM_REQUIRED("name", param_name, struct create_params, spec.name),
	PARAM_REQUIRED("vm", param_string, struct create_params, spec.vm),
	PARAM_OPTIONAL("base_bdev", param_string, struct create_params, spec.base.bdev),
	PARAM_OPTIONAL("device", param_name, struct create_params, spec.base.device),
	PARAM_OPTIONAL("pool", param_string, struct create_params, spec.pool),
	PARAM_OPTIONAL("size_mib", param_size_mib, struct create_params, spec.size),
	PARAM_OPTIONAL("thin", param_bool, struct create_params, spec.thin),
	PARAM_OPTIONAL("block_size", param_block_size, struct create_params, spec.block_size),
	PARAM_OPTIONAL("read_only", param_bool, struct create_params, spec.read_only),
	PARAM_FLAGGED("uuid", param_uuid, struct create_params, spec.uuid, spec.has_uuid, false),
	POLICY_PARAMS(struct create_params, policy, false),
	PARAMS_END,
};

static int create_volume(struct rpc_call *call, struct pvfs_error *error)
{
	const struct create_params *params = call->params;

	if (catalog_create_volume(&params->spec, &params->policy, error))
		return error->code;
	return rpc_reply_string(call, params->spec.name);
}
PVFS_RPC(bdev_pvfs_create, .handler = create_volume, .guard = with_catalog_lock,
	 RPC_PARAMS(struct create_params, create_table))
PVFS_RPC(construct_pvfs_bdev, .handler = create_volume, .guard = with_catalog_lock,
	 RPC_PARAMS(struct create_params, create_table))

struct clone_params {
	struct volume_spec spec;
	const char *snapshot;
	struct policy_change policy;
};

static const struct param clone_table[] = {
	PARAM_REQUIRED("name", param_name, struct clone_params, spec.name),
	PARAM_REQUIRED("vm", param_string, struct clone_params, spec.vm),
	PARAM_REQUIRED("snapshot", param_string, struct clone_params, snapshot),
	PARAM_OPTIONAL("read_only", param_bool, struct clone_params, spec.read_only),
	PARAM_FLAGGED("uuid", param_uuid, struct clone_params, spec.uuid, spec.has_uuid, false),
	POLICY_PARAMS(struct clone_params, policy, false),
	PARAMS_END,
};

static int clone_volume(struct rpc_call *call, struct pvfs_error *error)
{
	const struct clone_params *params = call->params;

	if (catalog_clone_volume(&params->spec, params->snapshot, &params->policy, error))
		return error->code;
	return rpc_reply_string(call, params->spec.name);
}
PVFS_RPC(bdev_pvfs_clone, .handler = clone_volume, .guard = with_catalog_lock,
	 RPC_PARAMS(struct clone_params, clone_table))

struct resize_params {
	const char *name;
	uint64_t size;
};

static const struct param resize_table[] = {
	PARAM_REQUIRED("name", param_name, struct resize_params, name),
	PARAM_REQUIRED("size_mib", param_size_mib, struct resize_params, size),
	PARAMS_END,
};

static int resize_volume(struct rpc_call *call, struct pvfs_error *error)
{
	const struct resize_params *params = call->params;

	return catalog_resize_volume(params->name, params->size, error);
}
PVFS_RPC(bdev_pvfs_resize, .handler = resize_volume, .guard = with_catalog_lock,
	 RPC_PARAMS(struct resize_params, resize_table))

static const struct param change_table[] = {
	PARAM_REQUIRED("name", param_name, struct volume_change, name),
	PARAM_OPTIONAL("new_name", param_name, struct volume_change, new_name),
	PARAM_OPTIONAL("vm", param_string, struct volume_change, vm),
	PARAM_FLAGGED("thin", param_bool, struct volume_change, thin, has_thin, false),
	PARAMS_END,
};

static int change_volume(struct rpc_call *call, struct pvfs_error *error)
{
	return catalog_change_volume(call->params, error);
}
PVFS_RPC(bdev_pvfs_set, .handler = change_volume, .guard = with_catalog_lock,
	 RPC_PARAMS(struct volume_change, change_table))

struct move_params {
	const char *name, *pool;
	bool force;
};

static const struct param move_table[] = {
	PARAM_REQUIRED("name", param_name, struct move_params, name),
	PARAM_REQUIRED("pool", param_string, struct move_params, pool),
	PARAM_OPTIONAL("force", param_bool, struct move_params, force),
	PARAMS_END,
};

static int move_volume(struct rpc_call *call, struct pvfs_error *error)
{
	const struct move_params *params = call->params;
	uint64_t job = 0;

	return catalog_move_volume(params->name, params->pool, params->force, &job, error) ?:
		       reply_with_job(call, job);
}
PVFS_RPC(bdev_pvfs_move, .handler = move_volume, .guard = with_catalog_lock,
	 RPC_PARAMS(struct move_params, move_table))

struct delete_params {
	const char *name;
	struct deletion how;
};

static const struct param delete_table[] = {
	PARAM_REQUIRED("name", param_name, struct delete_params, name),
	PARAM_OPTIONAL("wipe", param_bool, struct delete_params, how.wipe),
	PARAM_OPTIONAL("with_snapshots", param_bool, struct delete_params, how.with_snapshots),
	PARAMS_END,
};

static int delete_volume(struct rpc_call *call, struct pvfs_error *error)
{
	const struct delete_params *params = call->params;
	uint64_t job = 0;

	return catalog_delete_volume(params->name, params->how, &job, error) ?:
		       reply_with_job(call, job);
}
PVFS_RPC(bdev_pvfs_delete, .handler = delete_volume, .guard = with_catalog_lock,
	 RPC_PARAMS(struct delete_params, delete_table))

struct allow_params {
	const char *name;
	struct pvfs_grant grant;
};

static const struct param allow_table[] = {
	PARAM_REQUIRED("name", param_name, struct allow_params, name),
	GRANT_PARAMS(struct allow_params, grant),
	PARAMS_END,
};

static int allow_client(struct rpc_call *call, struct pvfs_error *error)
{
	const struct allow_params *params = call->params;

	return catalog_allow_client(params->name, &params->grant, error);
}
PVFS_RPC(bdev_pvfs_allow, .handler = allow_client, .guard = with_catalog_lock,
	 RPC_PARAMS(struct allow_params, allow_table))

static int reply_with_volumes(struct rpc_call *call, struct pvfs_error *error)
{
	return rpc_reply_array(call, list_volumes);
}
PVFS_RPC(bdev_pvfs_list, .handler = reply_with_volumes, .guard = without_catalog_lock)

struct vm_params {
	const char *vm;
	struct policy_change policy;
};

static const struct param vm_table[] = {
	PARAM_REQUIRED("vm", param_string, struct vm_params, vm),
	POLICY_PARAMS(struct vm_params, policy, false),
	PARAMS_END,
};

static int set_vm(struct rpc_call *call, struct pvfs_error *error)
{
	const struct vm_params *params = call->params;

	return catalog_set_vm(params->vm, &params->policy, error);
}
PVFS_RPC(pvfs_vm_set, .handler = set_vm, .guard = with_catalog_lock,
	 RPC_PARAMS(struct vm_params, vm_table))

static int reply_with_vms(struct rpc_call *call, struct pvfs_error *error)
{
	return rpc_reply_array(call, list_vms);
}
PVFS_RPC(pvfs_vm_list, .handler = reply_with_vms, .guard = without_catalog_lock)

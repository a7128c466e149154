/* SPDX-License-Identifier: BSD-3-Clause */
/* The RPCs that make and delete RBD bdevs. Waiting for Ceph holds up no other call. */
#include "pvfs/rpc.h"
#include "rbd.h"

struct create_params {
	const char *name;
	struct image_address address;
};

static const struct param create_table[] = {
	PARAM_REQUIRED("name", param_string, struct create_params, name),
	PARAM_REQUIRED("pool", param_string, struct create_params, address.pool),
	PARAM_REQUIRED("image", param_string, struct create_params, address.image),
	PARAM_OPTIONAL("namespace", param_string, struct create_params, address.name_space),
	PARAM_OPTIONAL("config_file", param_string, struct create_params, address.config_file),
	PARAM_OPTIONAL("user", param_string, struct create_params, address.user),
	PARAM_OPTIONAL("key_file", param_string, struct create_params, address.key_file),
	PARAMS_END,
};

static int create_bdev(struct rpc_call *call, struct pvfs_error *error)
{
	struct create_params *params = call->params;

	if (rbd_bdev_create(params->name, &params->address, error))
		return error->code;
	return rpc_reply_string(call, params->name);
}
PVFS_RPC(bdev_pvfs_rbd_create, .handler = create_bdev,
	 RPC_PARAMS(struct create_params, create_table))

struct delete_params {
	const char *name;
};

static const struct param delete_table[] = {
	PARAM_REQUIRED("name", param_string, struct delete_params, name),
	PARAMS_END,
};

static int delete_bdev(struct rpc_call *call, struct pvfs_error *error)
{
	const struct delete_params *params = call->params;

	return rbd_bdev_delete(params->name, error);
}
PVFS_RPC(bdev_pvfs_rbd_delete, .handler = delete_bdev,
	 RPC_PARAMS(struct delete_params, delete_table))

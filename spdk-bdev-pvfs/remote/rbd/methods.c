/* SPDX-License-Identifier: BSD-3-Clause */
/* The RPCs that make and delete RBD bdevs. Waiting for Ceph holds up no other call. */
#include "rbd.h"
#include "spdk/bdev_private.h"
#include "spdk/rpc.h"
#include "spdk/string.h"

struct creation {
	struct rbd_bdev *rbd;
	struct spdk_jsonrpc_request *request;
};

static void create(void *argument)
{
	struct creation *creation = argument;
	struct pvfs_error error;

	if (rbd_bdev_register(creation->rbd, &error)) {
		spdk_jsonrpc_send_error_response(creation->request, error.code, error.text);
	} else {
		struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(creation->request);

		spdk_json_write_string(w, creation->rbd->bdev.name);
		spdk_jsonrpc_end_result(creation->request, w);
	}
	free(creation);
	network_users--;
}

#define TEXT(name, member, optional)                                                               \
	{ name, offsetof(struct rbd_bdev, member), spdk_json_decode_string, optional }

static void rpc_create(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		TEXT("name", bdev.name, false),
		TEXT("pool", address.pool, false),
		TEXT("image", address.image, false),
		TEXT("namespace", address.name_space, true),
		TEXT("config_file", address.config_file, true),
		TEXT("user", address.user, true),
		TEXT("key_file", address.key_file, true),
	};
	struct creation *creation = malloc(sizeof(*creation));
	struct rbd_bdev *rbd = creation ? calloc(1, sizeof(*rbd)) : NULL;

	if (rbd && spdk_json_decode_object(params, decoders, SPDK_COUNTOF(decoders), rbd)) {
		spdk_jsonrpc_send_error_response(
			request, SPDK_JSONRPC_ERROR_INVALID_PARAMS,
			"give the strings 'name', 'pool' and 'image', and any of 'namespace', "
			"'config_file', 'user' and 'key_file'");
	} else if (!rbd || fiber_start(create, creation)) {
		spdk_jsonrpc_send_error_response(request, -ENOMEM, "out of memory");
	} else {
		*creation = (struct creation){ rbd, request };
		network_users++;
		return;
	}
	if (rbd)
		rbd_bdev_free(rbd);
	free(creation);
}
SPDK_RPC_REGISTER("bdev_pvfs_rbd_create", rpc_create, SPDK_RPC_RUNTIME)

static void deleted(void *request, int rc)
{
	if (rc)
		spdk_jsonrpc_send_error_response(request, rc, spdk_strerror(-rc));
	else
		spdk_jsonrpc_send_bool_response(request, true);
}

static void rpc_delete(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoder = { "name", 0, spdk_json_decode_string,
								 false };
	char *name = NULL;
	int rc = spdk_json_decode_object(params, &decoder, 1, (void *)&name) ? -EINVAL : 0;
	const struct spdk_bdev *bdev = rc ? NULL : spdk_bdev_get_by_name(name);

	/* librbd cannot give up a request, so closing its volume might never end. */
	if (bdev && bdev_is_claimed(bdev))
		rc = -EBUSY;
	rc = rc ?: spdk_bdev_unregister_by_name(name, &rbd_module, deleted, request);
	if (rc)
		deleted(request, rc);
	free(name);
}
SPDK_RPC_REGISTER("bdev_pvfs_rbd_delete", rpc_delete, SPDK_RPC_RUNTIME)

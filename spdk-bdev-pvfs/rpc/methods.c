/* SPDX-License-Identifier: BSD-3-Clause */
/* The JSON-RPC methods. Each call is decoded at once, and then runs in a fiber of its own. */
#include "catalog/catalog.h"
#include "listings.h"
#include "spdk/rpc.h"

struct method {
	unsigned int required, optional;
	/* One of these two. A change answers with true, or with the name of what it makes. */
	int (*change)(struct arguments *arguments, struct pvfs_error *error);
	void (*list)(struct spdk_json_write_ctx *w);
	bool makes;
	bool makes_draft; /* which lasts only as long as the caller's connection */
};

struct call {
	const struct method *method;
	struct spdk_jsonrpc_request *request;
	struct arguments arguments;
};

static void refuse(struct spdk_jsonrpc_request *request, const struct pvfs_error *error)
{
	int code = error->code == -EINVAL ? SPDK_JSONRPC_ERROR_INVALID_PARAMS : error->code;

	spdk_jsonrpc_send_error_response(request, code, error->text);
}

static void answer(const struct call *call)
{
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(call->request);

	if (call->method->list) {
		spdk_json_write_array_begin(w);
		call->method->list(w);
		spdk_json_write_array_end(w);
	} else if (call->method->makes) {
		spdk_json_write_string(w, call->arguments.name);
	} else {
		spdk_json_write_bool(w, true);
	}
	spdk_jsonrpc_end_result(call->request, w);
}

static void free_call(struct call *call)
{
	arguments_free(&call->arguments);
	free(call);
}

static void connection_closed(struct spdk_jsonrpc_server_conn *connection, void *unused)
{
	drafts_abandon(connection);
}

static void tie_draft_to_connection(const struct call *call)
{
	/* NULL if it has closed meanwhile. */
	struct spdk_jsonrpc_server_conn *connection = spdk_jsonrpc_get_conn(call->request);

	if (connection)
		spdk_jsonrpc_conn_add_close_cb(connection, connection_closed, NULL);
	draft_set_importer(call->arguments.name, connection);
}

static void run(void *argument)
{
	struct call *call = argument;
	struct pvfs_error error;
	int rc = 0;

	keeper_wait_until_ready();
	if (call->method->change) {
		fiber_lock(&catalog.lock);
		rc = keeper_is_stopping() ?
			     pvfs_fail(&error, -ESHUTDOWN, "the daemon is stopping") :
			     call->method->change(&call->arguments, &error);
		if (!rc && call->method->makes_draft)
			tie_draft_to_connection(call);
		census_take();
		fiber_unlock(&catalog.lock);
	}
	if (rc)
		refuse(call->request, &error);
	else
		answer(call);
	free_call(call);
}

static void begin(const struct method *method, struct spdk_jsonrpc_request *request,
		  const struct spdk_json_val *params)
{
	struct pvfs_error error = { -ENOMEM, "out of memory" };
	struct call *call = malloc(sizeof(*call));

	if (call) {
		*call = (struct call){ .method = method, .request = request };
		if (!arguments_decode(params, method->required, method->optional, &call->arguments,
				      &error) &&
		    !fiber_start(run, call))
			return;
		free_call(call);
	}
	refuse(request, &error);
}

#define METHOD(name, ...)                                                                          \
	static void rpc_##name(struct spdk_jsonrpc_request *request,                               \
			       const struct spdk_json_val *params)                                 \
	{                                                                                          \
		static const struct method method = { __VA_ARGS__ };                               \
		begin(&method, request, params);                                                   \
	}                                                                                          \
	SPDK_RPC_REGISTER(#name, rpc_##name, SPDK_RPC_RUNTIME)

#define NEW_VOLUME (ARGS_POLICY | ARG_READ_ONLY | ARG_UUID)
#define CREATE_VOLUME                                                                              \
	.change = catalog_create_volume, .makes = true, .required = ARG_NAME | ARG_VM,             \
	.optional = NEW_VOLUME | ARG_BASE_BDEV | ARG_POOL | ARG_SIZE_MIB | ARG_THIN |              \
		    ARG_BLOCK_SIZE | ARG_DEVICE

/* clang-format off */
METHOD(construct_pvfs_bdev, CREATE_VOLUME)
METHOD(bdev_pvfs_create, CREATE_VOLUME)
METHOD(bdev_pvfs_clone, .change = catalog_clone_volume, .makes = true,
       .required = ARG_NAME | ARG_VM | ARG_SNAPSHOT, .optional = NEW_VOLUME)
METHOD(bdev_pvfs_resize, .change = catalog_resize_volume, .required = ARG_NAME | ARG_SIZE_MIB)
METHOD(bdev_pvfs_delete, .change = catalog_delete_volume, .required = ARG_NAME)
METHOD(bdev_pvfs_allow, .change = catalog_allow_client, .required = ARG_NAME, .optional = ARGS_GRANT)
METHOD(bdev_pvfs_import_begin, .change = catalog_begin_import, .makes = true, .makes_draft = true,
       .required = ARG_NAME | ARG_VM | ARG_POOL | ARG_SIZE_MIB, .optional = ARG_THIN | ARG_BLOCK_SIZE)
METHOD(bdev_pvfs_import_finish, .change = catalog_finish_import, .required = ARG_NAME)
METHOD(bdev_pvfs_list, .list = list_volumes)

METHOD(pvfs_pool_create, .change = catalog_create_pool, .makes = true,
       .required = ARG_NAME | ARG_BASE_BDEV, .optional = ARG_FORCE | ARG_CLUSTER_KIB | ARG_DEVICE)
METHOD(pvfs_pool_import, .change = catalog_import_pool, .makes = true,
       .required = ARG_BASE_BDEV, .optional = ARG_NAME | ARG_DEVICE)
METHOD(pvfs_pool_remove, .change = catalog_remove_pool, .required = ARG_NAME)
METHOD(pvfs_pool_list, .list = list_pools)

METHOD(pvfs_snapshot_create, .change = catalog_create_snapshot, .makes = true,
       .required = ARG_NAME | ARG_VOLUME)
METHOD(pvfs_snapshot_delete, .change = catalog_delete_snapshot, .required = ARG_SNAPSHOT_AS_NAME)
METHOD(pvfs_snapshot_list, .list = list_snapshots)

METHOD(pvfs_key_store, .change = catalog_store_key, .makes = true, .required = ARG_NAME | ARG_SECRET)
METHOD(pvfs_key_forget, .change = catalog_forget_key, .required = ARG_NAME)

METHOD(pvfs_vm_set, .change = catalog_set_vm, .required = ARG_VM, .optional = ARGS_POLICY)
METHOD(pvfs_vm_list, .list = list_vms)
/* clang-format on */

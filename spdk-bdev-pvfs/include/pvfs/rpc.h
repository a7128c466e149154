/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How the module and the programs declare a JSON-RPC method. A call is decoded at once. Its handler
 * then runs in a fiber of its own on the application thread, so it may wait as long as it needs to.
 *
 *	PVFS_RPC(bdev_pvfs_resize, .handler = resize_volume, .guard = with_catalog_lock,
 *		 RPC_PARAMS(struct resize_params, resize_table))
 */
#pragma once

#include "pvfs/params.h"
#include "spdk/rpc.h"

/* It lasts until the handler and its guard have returned, as do the strings in `params`. */
struct rpc_call {
	const struct rpc_method *method;
	struct spdk_jsonrpc_request *request;
	void *params; /* the method's own struct */
	struct spdk_json_write_ctx *reply;
};

/* Returns 0, or a negative errno with `error` filled. The answer is sent after that. */
typedef int rpc_handler(struct rpc_call *call, struct pvfs_error *error);

struct rpc_method {
	rpc_handler *handler;
	/* Optional: runs in the handler's place and calls it, for example under a lock. */
	rpc_handler *guard;
	const struct param *params; /* NULL if it takes none */
	size_t params_size;
};

#define RPC_PARAMS(container, table) .params = (table), .params_size = sizeof(container)

#define PVFS_RPC(name, ...)                                                                        \
	static void rpc_##name(struct spdk_jsonrpc_request *request,                               \
			       const struct spdk_json_val *params)                                 \
	{                                                                                          \
		static const struct rpc_method method = { __VA_ARGS__ };                           \
		rpc_begin(&method, request, params);                                               \
	}                                                                                          \
	SPDK_RPC_REGISTER(#name, rpc_##name, SPDK_RPC_RUNTIME)

void rpc_begin(const struct rpc_method *method, struct spdk_jsonrpc_request *request,
	       const struct spdk_json_val *params);

/*
 * Where a handler writes its result, which is one JSON value. It must not fail afterwards. A
 * handler that succeeds and writes nothing answers `true`.
 */
struct spdk_json_write_ctx *rpc_reply(struct rpc_call *call);

/* These return 0, so that a handler can end with them. */
int rpc_reply_string(struct rpc_call *call, const char *text);
int rpc_reply_array(struct rpc_call *call, void (*write_elements)(struct spdk_json_write_ctx *w));

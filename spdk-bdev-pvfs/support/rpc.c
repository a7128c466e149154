/* SPDX-License-Identifier: BSD-3-Clause */
#include "pvfs/rpc.h"

#include "fiber.h"

static const struct param *table_of(const struct rpc_method *method)
{
	static const struct param none[] = { PARAMS_END };

	return method->params ?: none;
}

struct spdk_json_write_ctx *rpc_reply(struct rpc_call *call)
{
	if (!call->reply)
		call->reply = spdk_jsonrpc_begin_result(call->request);
	return call->reply;
}

int rpc_reply_string(struct rpc_call *call, const char *text)
{
	spdk_json_write_string(rpc_reply(call), text);
	return 0;
}

int rpc_reply_array(struct rpc_call *call, void (*write_elements)(struct spdk_json_write_ctx *w))
{
	struct spdk_json_write_ctx *w = rpc_reply(call);

	spdk_json_write_array_begin(w);
	write_elements(w);
	spdk_json_write_array_end(w);
	return 0;
}

static void refuse(struct spdk_jsonrpc_request *request, const struct pvfs_error *error)
{
	int code = error->code == -EINVAL ? SPDK_JSONRPC_ERROR_INVALID_PARAMS : error->code;

	spdk_jsonrpc_send_error_response(request, code, error->text);
}

static void free_call(struct rpc_call *call)
{
	params_free(table_of(call->method), call->params);
	/* The struct may hold a key. */
	explicit_bzero(call->params, call->method->params_size);
	free(call);
}

static void run_call(void *argument)
{
	struct rpc_call *call = argument;
	rpc_handler *run = call->method->guard ?: call->method->handler;
	struct pvfs_error error;

	if (run(call, &error))
		refuse(call->request, &error);
	else if (call->reply)
		spdk_jsonrpc_end_result(call->request, call->reply);
	else
		spdk_jsonrpc_send_bool_response(call->request, true);
	free_call(call);
}

void rpc_begin(const struct rpc_method *method, struct spdk_jsonrpc_request *request,
	       const struct spdk_json_val *params)
{
	struct pvfs_error error = { -ENOMEM, "out of memory" };
	struct rpc_call *call = calloc(1, sizeof(*call) + method->params_size);

	if (!call) {
		refuse(request, &error);
		return;
	}
	*call = (struct rpc_call){ .method = method, .request = request, .params = call + 1 };
	if (params_decode(table_of(method), params, call->params, &error) ||
	    fiber_start(run_call, call)) {
		refuse(request, &error);
		free_call(call);
	}
}

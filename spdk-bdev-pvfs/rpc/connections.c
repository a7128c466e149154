/* SPDX-License-Identifier: BSD-3-Clause */
#include "connections.h"

#include "catalog/drafts.h"
#include "catalog/readings.h"

static void closed(struct spdk_jsonrpc_server_conn *connection, void *unused)
{
	drafts_abandon(connection);
	readings_abandon(connection);
}

const void *connection_watch(const struct rpc_call *call)
{
	struct spdk_jsonrpc_server_conn *connection = spdk_jsonrpc_get_conn(call->request);

	if (connection)
		spdk_jsonrpc_conn_add_close_cb(connection, closed, NULL);
	return connection;
}

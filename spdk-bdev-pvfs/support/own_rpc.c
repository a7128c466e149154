/* SPDX-License-Identifier: BSD-3-Clause */
#include "own_rpc.h"

#include "fiber.h"
#include "json_text.h"
#include "spdk/string.h"

#define ANSWER_TIMEOUT_S 60

const char *own_rpc_socket;

struct exchange {
	char *request, *answer;
};

/* On a thread, since the application thread must be free to answer. */
static int exchange_lines(void *argument)
{
	struct exchange *exchange = argument;
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct timeval patience = { .tv_sec = ANSWER_TIMEOUT_S };
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	FILE *stream = fd < 0 ? NULL : fdopen(fd, "r");
	size_t size = 0;

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", own_rpc_socket);

	bool failed = !stream ||
		      setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) ||
		      connect(fd, (struct sockaddr *)&address, sizeof(address)) ||
		      send(fd, exchange->request, strlen(exchange->request), MSG_NOSIGNAL) < 0 ||
		      getline(&exchange->answer, &size, stream) < 0;

	if (stream)
		fclose(stream);
	else if (fd >= 0)
		close(fd);
	return failed ? -EIO : 0;
}

char *own_rpc(char *call)
{
	struct exchange exchange = {
		.request =
			call && own_rpc_socket ?
				spdk_sprintf_alloc("{\"jsonrpc\":\"2.0\",\"id\":1,%s", call + 1) :
				NULL,
	};

	if (exchange.request && fiber_offload(exchange_lines, &exchange)) {
		free(exchange.answer);
		exchange.answer = NULL;
	}
	free(exchange.request);
	free(call);
	return exchange.answer;
}

struct named_call {
	const char *method, *name;
};

static void write_named_call(void *context, struct spdk_json_write_ctx *w)
{
	const struct named_call *call = context;

	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "method", call->method);
	spdk_json_write_named_object_begin(w, "params");
	spdk_json_write_named_string(w, "name", call->name);
	spdk_json_write_object_end(w);
	spdk_json_write_object_end(w);
}

char *own_rpc_on(const char *method, const char *name)
{
	return own_rpc(json_text_write(write_named_call, &(struct named_call){ method, name }, 0));
}

/* SPDX-License-Identifier: BSD-3-Clause */
/* The JSON-RPC methods for exports. Each call is decoded at once, and then runs in a fiber. */
#include "spdk/rpc.h"

#include "nvmf_controllers.h"
#include "exports.h"
#include "json_text.h"
#include "leftovers.h"
#include "pvfs/census.h"
#include "reservation.h"

#define LOOK_EVERY_US 1000
#define RESTORE_PATIENCE_US 5000000

struct call {
	struct spdk_jsonrpc_request *request;
	char volume[PVFS_NAME_MAX + 1], serial[PVFS_SERIAL_LENGTH + 1];
	struct host host;
	struct pvfs_error error;
};

static void pause_briefly(void)
{
	waiter_wait_for(&(struct waiter){ 0 }, LOOK_EVERY_US);
}

static void wait_for_volumes(void)
{
	for (int waited = 0; pvfs_is_restoring() && waited < RESTORE_PATIENCE_US;
	     waited += LOOK_EVERY_US)
		pause_briefly();
}

static void answer(struct call *call, int rc)
{
	if (rc)
		spdk_jsonrpc_send_error_response(
			call->request, rc == -EINVAL ? SPDK_JSONRPC_ERROR_INVALID_PARAMS : rc,
			call->error.text);
	else
		spdk_jsonrpc_send_bool_response(call->request, true);
	explicit_bzero(&call->host, sizeof(call->host));
	free(call);
}

/* A volume that is offline has hosts too. */
static int load_hosts(struct call *call, struct hosts *hosts)
{
	if (exports_are_stopping())
		return pvfs_fail(&call->error, -ESHUTDOWN, "the daemon is stopping");
	/* So that it knows of every volume that has a file. */
	leftovers_remove();

	struct pvfs_census *census = pvfs_census_get();

	for (unsigned int i = 0; census && i < census->volume_count; i++) {
		if (strcmp(census->volumes[i].name, call->volume) == 0)
			memcpy(call->serial, census->volumes[i].serial, sizeof(call->serial));
	}
	pvfs_census_put(census);
	if (!*call->serial)
		return pvfs_fail(&call->error, -ENODEV, "there is no volume '%s'", call->volume);
	return hosts_load(call->serial, hosts, &call->error);
}

static int allow(struct call *call, struct hosts *hosts)
{
	struct host *host = hosts_find(hosts, call->host.nqn);

	if (!host && hosts->count == MAX_HOSTS)
		return pvfs_fail(&call->error, -ENOSPC,
				 "volume '%s' has %d hosts, which is the most", call->volume,
				 MAX_HOSTS);
	host = host ?: &hosts->list[hosts->count++];
	*host = call->host;
	if (hosts_save(call->serial, hosts, &call->error))
		return call->error.code;

	struct subsystem *subsystem = exports_find(call->volume);

	return subsystem ? subsystem_allow(subsystem, host, &call->error) : 0;
}

static int deny(struct call *call, struct hosts *hosts)
{
	struct host *host = hosts_find(hosts, call->host.nqn);

	if (!host)
		return pvfs_fail(&call->error, -ENOENT, "volume '%s' does not allow host %s",
				 call->volume, call->host.nqn);
	*host = hosts->list[--hosts->count];
	if (hosts_save(call->serial, hosts, &call->error))
		return call->error.code;

	struct subsystem *subsystem = exports_find(call->volume);

	if (subsystem)
		subsystem_deny(subsystem, call->host.nqn);
	return 0;
}

static int change(struct call *call, int (*how)(struct call *, struct hosts *))
{
	struct hosts hosts = { 0 };

	wait_for_volumes();
	fiber_lock(&exports_lock);

	int rc = load_hosts(call, &hosts) ?: how(call, &hosts);

	fiber_unlock(&exports_lock);
	return rc;
}

static void run_allow(void *call)
{
	answer(call, change(call, allow));
}

static bool is_leaving(const struct call *call)
{
	const struct subsystem *subsystem = exports_find(call->volume);

	return subsystem && !spdk_nvmf_subsystem_host_allowed(subsystem->nvmf, call->host.nqn) &&
	       controllers_exist(subsystem->nvmf, call->host.nqn);
}

/* After the answer, no write of that host lands. */
static void run_deny(void *call)
{
	int rc = change(call, deny);

	while (!rc && is_leaving(call))
		pause_briefly();
	answer(call, rc);
}

static void write_export(const struct pvfs_volume_facts *volume, struct spdk_json_write_ctx *w)
{
	struct pvfs_error error;
	struct hosts hosts;
	int rc = hosts_load(volume->serial, &hosts, &error);
	const struct subsystem *subsystem = exports_find(volume->name);

	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "volume", volume->name);
	spdk_json_write_named_string_fmt(w, "nqn", NQN_PREFIX "%s", volume->name);
	spdk_json_write_named_bool(w, "online", subsystem);
	if (rc)
		spdk_json_write_named_string(w, "failure", error.text);
	spdk_json_write_named_array_begin(w, "hosts");
	for (size_t i = 0; !rc && i < hosts.count; i++) {
		const char *nqn = hosts.list[i].nqn;

		spdk_json_write_object_begin(w);
		spdk_json_write_named_string(w, "nqn", nqn);
		spdk_json_write_named_uint32(w, "connections",
					     subsystem ? subsystem_connections(subsystem, nqn) : 0);
		spdk_json_write_object_end(w);
	}
	spdk_json_write_array_end(w);
	if (subsystem) {
		spdk_json_write_named_object_begin(w, "reservation");
		reservation_write(&subsystem->reservation, w);
		spdk_json_write_object_end(w);
	}
	spdk_json_write_object_end(w);
}

static void run_list(void *argument)
{
	struct call *call = argument;

	wait_for_volumes();

	struct pvfs_census *census = pvfs_census_get();
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(call->request);

	spdk_json_write_array_begin(w);
	for (unsigned int i = 0; census && i < census->volume_count; i++)
		write_export(&census->volumes[i], w);
	spdk_json_write_array_end(w);
	spdk_jsonrpc_end_result(call->request, w);
	pvfs_census_put(census);
	free(call);
}

static bool has_controls(const char *text)
{
	while (*text && !iscntrl((unsigned char)*text))
		text++;
	return *text;
}

/* Takes the first `count` of the parameters. No message repeats a value: it may be a key. */
static int decode(const struct spdk_json_val *params, size_t count, struct call *call)
{
	const struct {
		const char *name;
		char *value;
		size_t size;
	} all[] = {
		{ "volume", call->volume, sizeof(call->volume) },
		{ "host_nqn", call->host.nqn, sizeof(call->host.nqn) },
		{ "key", call->host.key, sizeof(call->host.key) },
	};

	if (params && params->type != SPDK_JSON_VAL_OBJECT_BEGIN)
		return pvfs_fail(&call->error, -EINVAL, "the parameters are not an object");
	for (size_t i = 0; i < count; i++) {
		const struct spdk_json_val *value =
			params ? json_member(params, all[i].name) : NULL;

		if (!value)
			return pvfs_fail(&call->error, -EINVAL, "'%s' is missing", all[i].name);
		if (!json_copy_string(value, all[i].value, all[i].size) ||
		    strlen(all[i].value) != value->len || has_controls(all[i].value))
			return pvfs_fail(&call->error, -EINVAL,
					 "'%s' is not one line of text of up to %zu bytes",
					 all[i].name, all[i].size - 1);
	}
	if (params && params->len != 2 * count)
		return pvfs_fail(&call->error, -EINVAL, "a parameter is unknown, or given twice");
	if (count > 1 &&
	    (strncmp(call->host.nqn, "nqn.", 4) != 0 || !controllers_accept_nqn(call->host.nqn)))
		return pvfs_fail(&call->error, -EINVAL,
				 "'host_nqn' is not a name like nqn.2026-12.org.example:kvm1");
	if (count > 2 && key_fault(call->host.key))
		return pvfs_fail(&call->error, -EINVAL, "'key' is no DH-HMAC-CHAP key: %s",
				 key_fault(call->host.key));
	return 0;
}

static void begin(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params,
		  size_t parameter_count, void (*run)(void *))
{
	struct call *call = malloc(sizeof(*call));

	if (!call) {
		spdk_jsonrpc_send_error_response(request, -ENOMEM, "out of memory");
		return;
	}
	*call = (struct call){ .request = request, .error = { -ENOMEM, "out of memory" } };

	int rc = decode(params, parameter_count, call) ?: fiber_start(run, call);

	if (rc)
		answer(call, rc);
}

#define METHOD(name, parameter_count, run)                                                         \
	static void rpc_##name(struct spdk_jsonrpc_request *request,                               \
			       const struct spdk_json_val *params)                                 \
	{                                                                                          \
		begin(request, params, parameter_count, run);                                      \
	}                                                                                          \
	SPDK_RPC_REGISTER(#name, rpc_##name, SPDK_RPC_RUNTIME)

METHOD(pvfs_export_allow, 3, run_allow)
METHOD(pvfs_export_deny, 2, run_deny)
METHOD(pvfs_export_list, 0, run_list)

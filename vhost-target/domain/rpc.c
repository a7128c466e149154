/* SPDX-License-Identifier: BSD-3-Clause */
/* The JSON-RPC methods for exports. */
#include "pvfs/rpc.h"

#include "access.h"
#include "json_text.h"
#include "nvmf_controllers.h"
#include "pvfs/volume.h"

#define QUOTE(number) #number
#define NOT_A_LINE(max_length) "is not one line of text of up to " QUOTE(max_length) " bytes"

static bool has_controls(const char *text)
{
	while (*text && !iscntrl((unsigned char)*text))
		text++;
	return *text;
}

static int decode_line(const struct spdk_json_val *value, char *out, size_t max_length)
{
	return !json_copy_string(value, out, max_length + 1) || strlen(out) != value->len ||
	       has_controls(out);
}

static int decode_volume(const struct spdk_json_val *value, void *out)
{
	return decode_line(value, out, PVFS_NAME_MAX);
}

static int decode_nqn(const struct spdk_json_val *value, void *out)
{
	return decode_line(value, out, SPDK_NVMF_NQN_MAX_LEN);
}

static int decode_key(const struct spdk_json_val *value, void *out)
{
	return decode_line(value, out, KEY_MAX_LENGTH);
}

static const struct param_type param_volume = { decode_volume, NOT_A_LINE(PVFS_NAME_MAX), false };
static const struct param_type param_nqn = { decode_nqn, NOT_A_LINE(SPDK_NVMF_NQN_MAX_LEN), false };
static const struct param_type param_key = { decode_key, NOT_A_LINE(KEY_MAX_LENGTH), false };

static int check_nqn(const char *nqn, struct pvfs_error *error)
{
	if (strncmp(nqn, "nqn.", 4) != 0 || !controllers_accept_nqn(nqn))
		return pvfs_fail(error, -EINVAL,
				 "'host_nqn' is not a name like nqn.2026-12.org.example:kvm1");
	return 0;
}

struct host_params {
	char volume[PVFS_NAME_MAX + 1];
	struct host host;
};

static const struct param allow_table[] = {
	PARAM_REQUIRED("volume", param_volume, struct host_params, volume),
	PARAM_REQUIRED("host_nqn", param_nqn, struct host_params, host.nqn),
	PARAM_REQUIRED("key", param_key, struct host_params, host.key),
	PARAMS_END,
};

static int allow_host(struct rpc_call *call, struct pvfs_error *error)
{
	const struct host_params *params = call->params;
	const char *fault = key_fault(params->host.key);

	if (check_nqn(params->host.nqn, error))
		return error->code;
	if (fault)
		return pvfs_fail(error, -EINVAL, "'key' is no DH-HMAC-CHAP key: %s", fault);
	return access_allow(params->volume, &params->host, error);
}
PVFS_RPC(pvfs_export_allow, .handler = allow_host, RPC_PARAMS(struct host_params, allow_table))

static const struct param deny_table[] = {
	PARAM_REQUIRED("volume", param_volume, struct host_params, volume),
	PARAM_REQUIRED("host_nqn", param_nqn, struct host_params, host.nqn),
	PARAMS_END,
};

static int deny_host(struct rpc_call *call, struct pvfs_error *error)
{
	const struct host_params *params = call->params;

	if (check_nqn(params->host.nqn, error))
		return error->code;
	return access_deny(params->volume, params->host.nqn, error);
}
PVFS_RPC(pvfs_export_deny, .handler = deny_host, RPC_PARAMS(struct host_params, deny_table))

static int reply_with_exports(struct rpc_call *call, struct pvfs_error *error)
{
	return rpc_reply_array(call, access_list);
}
PVFS_RPC(pvfs_export_list, .handler = reply_with_exports)

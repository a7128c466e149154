/* SPDX-License-Identifier: BSD-3-Clause */
/* The JSON-RPC methods for volumes. */
#include "volume/volume.h"

#include "params.h"
#include "spdk/rpc.h"
#include "spdk/util.h"

static int decode_priority(const struct spdk_json_val *value, void *out)
{
	enum vm_priority *priority = out;
	char *name = spdk_json_strdup(value);

	*priority = name ? vm_priority_from_name(name) : VM_PRIORITY_UNSET;
	free(name);
	return *priority == VM_PRIORITY_UNSET;
}

static int decode_weight(const struct spdk_json_val *value, void *out)
{
	const uint32_t *weight = out;

	return spdk_json_decode_uint32(value, out) || *weight < 1 || *weight > VM_MAX_WEIGHT;
}

static int decode_block_size(const struct spdk_json_val *value, void *out)
{
	const uint32_t *size = out;

	return spdk_json_decode_uint32(value, out) || (*size != 512 && *size != 4096);
}

#define OPTION(member) offsetof(struct volume_options, member)

static const struct param create_params[] = {
	{ "name", OPTION(name), spdk_json_decode_string, "a string", true },
	{ "vm", OPTION(vm), spdk_json_decode_string, "a string", true },
	{ "base_bdev", OPTION(base_bdev), spdk_json_decode_string, "a string", true },
	{ "priority", OPTION(policy.priority), decode_priority, "high, normal or low", false },
	{ "weight", OPTION(policy.weight), decode_weight, "a whole number from 1 to 10000", false },
	{ "block_size", OPTION(block_size), decode_block_size, "512 or 4096", false },
	{ "read_only", OPTION(read_only), spdk_json_decode_bool, "true or false", false },
	{ "uuid", OPTION(uuid), spdk_json_decode_uuid, "a UUID", false },
};

static void answer(void *context, const struct pvfs_volume *volume, const struct pvfs_error *error)
{
	struct spdk_jsonrpc_request *request = context;

	if (error) {
		params_send_error(request, error);
	} else if (volume) {
		struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);

		spdk_json_write_string(w, volume->info.name);
		spdk_jsonrpc_end_result(request, w);
	} else {
		spdk_jsonrpc_send_bool_response(request, true);
	}
}

static void rpc_create(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct volume_options options = { 0 };

	if (params_decode(request, params, create_params, SPDK_COUNTOF(create_params), &options))
		volume_create(&options, answer, request);
	free(options.name);
	free(options.vm);
	free(options.base_bdev);
}
SPDK_RPC_REGISTER("construct_pvfs_bdev", rpc_create, SPDK_RPC_RUNTIME)

/* SPDK's own aliases are all deprecated ones, and warn. */
static void rpc_create_alias(struct spdk_jsonrpc_request *request,
			     const struct spdk_json_val *params)
{
	rpc_create(request, params);
}
SPDK_RPC_REGISTER("bdev_pvfs_create", rpc_create_alias, SPDK_RPC_RUNTIME)

static void rpc_delete(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct param table = { "name", 0, spdk_json_decode_string, "a string", true };
	char *name = NULL;

	if (params_decode(request, params, &table, 1, (void *)&name))
		volume_delete(name, answer, request);
	free(name);
}
SPDK_RPC_REGISTER("bdev_pvfs_delete", rpc_delete, SPDK_RPC_RUNTIME)

static void rpc_list(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	if (!params_decode(request, params, NULL, 0, NULL))
		return;

	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);

	spdk_json_write_array_begin(w);
	for (const struct pvfs_volume *volume = NULL; (volume = volume_next(volume));)
		volume_describe(volume, w);
	spdk_json_write_array_end(w);
	spdk_jsonrpc_end_result(request, w);
}
SPDK_RPC_REGISTER("bdev_pvfs_list", rpc_list, SPDK_RPC_RUNTIME)

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A client's requests do not pass through its volume's bdev, so the bdev layer can neither limit
 * nor measure them. SPDK cannot replace a method, so the linker sends each registration here.
 */
#include "stock_calls.h"

#include "spdk/bdev.h"
#include "spdk/rpc.h"
#include "spdk/util.h"

typeof(spdk_rpc_register_method) spdk_register_method __asm__("__real_spdk_rpc_register_method");
typeof(spdk_rpc_register_method) register_method __asm__("__wrap_spdk_rpc_register_method");

#define FOR_LIMITS "pvfs_vm_set with max_iops or max_mbps"
#define FOR_COUNTS "bdev_pvfs_list or the metrics"
#define FOR_LATENCY "the metrics or pvfsctl top"

#define NOT_FOR_VOLUMES(X)                                                                         \
	X(bdev_set_qos_limit, FOR_LIMITS)                                                          \
	X(bdev_get_iostat, FOR_COUNTS)                                                             \
	X(bdev_reset_iostat, FOR_COUNTS)                                                           \
	X(bdev_set_qd_sampling_period, FOR_LATENCY)                                                \
	X(bdev_enable_histogram, FOR_LATENCY)                                                      \
	X(bdev_get_histogram, FOR_LATENCY)

static const char *no_save_config;

void stock_calls_refuse_save_config(const char *why)
{
	no_save_config = why;
}

/* These methods take a `name`, or an array of `names`. */
static const struct spdk_bdev *volume_among(const struct spdk_json_val *params)
{
	for (uint32_t i = 1; params && i < spdk_json_val_len(params); i++) {
		bool is_bdev = spdk_json_strequal(&params[i - 1], "name") ||
			       params[i - 1].type != SPDK_JSON_VAL_NAME;
		char *name = is_bdev && params[i].type == SPDK_JSON_VAL_STRING ?
				     spdk_json_strdup(&params[i]) :
				     NULL;
		const struct spdk_bdev *bdev = name ? spdk_bdev_get_by_name(name) : NULL;

		free(name);
		if (bdev && strcmp(spdk_bdev_get_module_name(bdev), "pvfs") == 0)
			return bdev;
	}
	return NULL;
}

static bool refuses_volume(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params,
			   const char *method, const char *instead)
{
	const struct spdk_bdev *volume = volume_among(params);

	if (volume)
		spdk_jsonrpc_send_error_response_fmt(
			request, -ENOTSUP, "%s does not see the requests of volume '%s': use %s",
			method, spdk_bdev_get_name(volume), instead);
	return volume;
}

#define DEFINE_GUARD(method, instead)                                                              \
	static spdk_rpc_method_handler stock_##method;                                             \
	static void guard_##method(struct spdk_jsonrpc_request *request,                           \
				   const struct spdk_json_val *params)                             \
	{                                                                                          \
		if (!refuses_volume(request, params, #method, instead))                            \
			stock_##method(request, params);                                           \
	}

NOT_FOR_VOLUMES(DEFINE_GUARD)

static spdk_rpc_method_handler stock_framework_get_config;

static void guard_framework_get_config(struct spdk_jsonrpc_request *request,
				       const struct spdk_json_val *params)
{
	if (no_save_config)
		spdk_jsonrpc_send_error_response(request, -ENOTSUP, no_save_config);
	else
		stock_framework_get_config(request, params);
}

#define GUARD(method, ...) { #method, guard_##method, &stock_##method },

static const struct {
	const char *method;
	spdk_rpc_method_handler guard, *stock;
} guards[] = { GUARD(framework_get_config) NOT_FOR_VOLUMES(GUARD) };

__attribute__((used)) void register_method(const char *method, spdk_rpc_method_handler handler,
					   uint32_t states)
{
	for (size_t i = 0; i < SPDK_COUNTOF(guards); i++) {
		if (strcmp(guards[i].method, method) == 0) {
			*guards[i].stock = handler;
			handler = guards[i].guard;
		}
	}
	spdk_register_method(method, handler, states);
}

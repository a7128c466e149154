/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods for pools. */
#include "catalog/pools.h"

#include "catalog/mirrors.h"
#include "catalog/params.h"
#include "guards.h"
#include "pool/check.h"
#include "stack/mirroring.h"

#define POLL_US 500

struct pool_params {
	struct pool_spec spec;
	struct stack_options options;
	uint32_t largest_cluster_kib; /* every pool meets this */
};

#define SHARED_PARAMS                                                                              \
	PARAM_REQUIRED("base_bdev", param_string, struct pool_params, spec.base.bdev),             \
		PARAM_OPTIONAL("mirror_bdev", param_string, struct pool_params, spec.mirror.bdev), \
		PARAM_OPTIONAL("device", param_name, struct pool_params, spec.base.device),        \
		PARAM_OPTIONAL("force", param_bool, struct pool_params, options.pool.force),       \
		PARAM_FLAGGED("scrub_interval_s", param_uint64, struct pool_params,                \
			      spec.scrub_interval_s, spec.has_scrub_interval, false),              \
		KEY_PARAMS(struct pool_params, spec.key)

static int check_two_drives(const struct pool_spec *spec, struct pvfs_error *error)
{
	if (!spec->mirror.bdev || strcmp(spec->base.bdev, spec->mirror.bdev) != 0)
		return 0;
	return pvfs_fail(error, -EINVAL, "a mirror needs two different drives");
}

/* A new pool has next to nothing to copy. */
static int add_second_drive(struct pool_record *record, const struct attachment *attachment,
			    struct pvfs_error *error)
{
	struct pvfs_error why;
	uint64_t job;

	if (catalog_attach_drive(record, attachment, &job, &why)) {
		pvfs_fail(error, why.code, "%s; bdev '%s' is left with an empty pool", why.text,
			  record->base.bdev);
		catalog_remove_pool(record->name, &why);
		return error->code;
	}
	while (record->stack->resync_job.id)
		fiber_sleep(POLL_US);
	return 0;
}

static const struct param create_table[] = {
	PARAM_REQUIRED("name", param_name, struct pool_params, spec.name),
	SHARED_PARAMS,
	PARAM_OPTIONAL("cluster_kib", param_cluster_kib, struct pool_params, largest_cluster_kib),
	PARAM_OPTIONAL("sparse", param_bool, struct pool_params, options.pool.is_sparse),
	PARAMS_END,
};

static int create_pool(struct rpc_call *call, struct pvfs_error *error)
{
	struct pool_params *params = call->params;
	struct pool_spec spec = params->spec;
	struct attachment second = { .bdev = spec.mirror.bdev,
				     .force = params->options.pool.force };

	if (check_two_drives(&spec, error) ||
	    (second.bdev && mirroring_preview(spec.base.bdev, second.bdev, second.force,
					      &params->options.most_bytes, error)))
		return error->code;
	spec.mirror.bdev = NULL;
	params->options.pool.intent = POOL_CREATE;

	struct pool_record *record = catalog_add_pool(&spec, &params->options, error);

	if (!record || (second.bdev && add_second_drive(record, &second, error)))
		return error->code;
	return rpc_reply_string(call, record->name);
}
PVFS_RPC(pvfs_pool_create, .handler = create_pool, .guard = with_catalog_lock,
	 RPC_PARAMS(struct pool_params, create_table))

static const struct param import_table[] = {
	SHARED_PARAMS,
	PARAM_OPTIONAL("name", param_name, struct pool_params, spec.name),
	PARAM_OPTIONAL("accept_lost_writes", param_bool, struct pool_params, options.accepts_loss),
	PARAMS_END,
};

static int import_pool(struct rpc_call *call, struct pvfs_error *error)
{
	struct pool_params *params = call->params;

	if (check_two_drives(&params->spec, error))
		return error->code;
	if (params->options.accepts_loss && params->spec.mirror.bdev)
		return pvfs_fail(error, -EINVAL,
				 "to accept lost writes, name only the drive to keep");
	params->options.pool.intent = POOL_IMPORT;

	const struct pool_record *record = catalog_add_pool(&params->spec, &params->options, error);

	return record ? rpc_reply_string(call, record->name) : error->code;
}
PVFS_RPC(pvfs_pool_import, .handler = import_pool, .guard = with_catalog_lock,
	 RPC_PARAMS(struct pool_params, import_table))

struct key_params {
	const char *name;
	struct key_source key;
};

static const struct param key_table[] = {
	PARAM_REQUIRED("name", param_name, struct key_params, name),
	KEY_PARAMS(struct key_params, key),
	PARAMS_END,
};

static int set_key(struct rpc_call *call, struct pvfs_error *error)
{
	const struct key_params *params = call->params;
	struct pool_record *record = pool_record_find(params->name, error);

	return record ? catalog_set_pool_key(record, &params->key, error) : error->code;
}
PVFS_RPC(pvfs_pool_set_key, .handler = set_key, .guard = with_catalog_lock,
	 RPC_PARAMS(struct key_params, key_table))

static int grow_pool(struct rpc_call *call, struct pvfs_error *error)
{
	const struct name_params *params = call->params;

	return catalog_grow_pool(params->name, error);
}
PVFS_RPC(pvfs_pool_grow, .handler = grow_pool, .guard = with_catalog_lock,
	 RPC_PARAMS(struct name_params, name_table))

static int check_pool(struct rpc_call *call, struct pvfs_error *error)
{
	const struct name_params *params = call->params;
	const struct pool_record *record = pool_record_find(params->name, error);
	struct pool *pool = record ? pool_if_online(record, error) : NULL;
	struct pool_report report;

	if (!pool || pool_check(pool, &report, error))
		return error->code;

	struct spdk_json_write_ctx *w = rpc_reply(call);

	spdk_json_write_object_begin(w);
	spdk_json_write_named_uint64(w, "pages", report.pages);
	spdk_json_write_named_uint64(w, "repaired_pages", report.repaired);
	spdk_json_write_named_uint64(w, "volumes_and_snapshots", report.disks);
	spdk_json_write_object_end(w);
	return 0;
}
PVFS_RPC(pvfs_pool_check, .handler = check_pool, .guard = without_catalog_lock,
	 RPC_PARAMS(struct name_params, name_table))

static int remove_pool(struct rpc_call *call, struct pvfs_error *error)
{
	const struct name_params *params = call->params;

	return catalog_remove_pool(params->name, error);
}
PVFS_RPC(pvfs_pool_remove, .handler = remove_pool, .guard = with_catalog_lock,
	 RPC_PARAMS(struct name_params, name_table))

/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods for a pool's drives. */
#include "catalog/mirrors.h"

#include "catalog/params.h"
#include "catalog/pools.h"
#include "guards.h"
#include "listings.h"
#include "stack/upkeep.h"

struct drive_params {
	const char *name;
	struct attachment drive;
	bool accepts_loss;
	uint64_t interval_s;
};

static const struct param attach_table[] = {
	PARAM_REQUIRED("name", param_name, struct drive_params, name),
	PARAM_REQUIRED("base_bdev", param_string, struct drive_params, drive.bdev),
	PARAM_OPTIONAL("replaces", param_string, struct drive_params, drive.replaces),
	PARAM_OPTIONAL("force", param_bool, struct drive_params, drive.force),
	PARAMS_END,
};

static int attach_drive(struct rpc_call *call, struct pvfs_error *error)
{
	const struct drive_params *params = call->params;
	struct pool_record *record = pool_record_find(params->name, error);
	uint64_t job = 0;

	if (!record || catalog_attach_drive(record, &params->drive, &job, error))
		return error->code;
	return reply_with_job(call, job);
}
PVFS_RPC(pvfs_pool_attach, .handler = attach_drive, .guard = with_catalog_lock,
	 RPC_PARAMS(struct drive_params, attach_table))

static const struct param detach_table[] = {
	PARAM_REQUIRED("name", param_name, struct drive_params, name),
	PARAM_REQUIRED("base_bdev", param_string, struct drive_params, drive.bdev),
	PARAM_OPTIONAL("accept_lost_writes", param_bool, struct drive_params, accepts_loss),
	PARAMS_END,
};

static int detach_drive(struct rpc_call *call, struct pvfs_error *error)
{
	const struct drive_params *params = call->params;
	struct pool_record *record = pool_record_find(params->name, error);

	if (!record)
		return error->code;
	return catalog_detach_drive(record, params->drive.bdev, params->accepts_loss, error);
}
PVFS_RPC(pvfs_pool_detach, .handler = detach_drive, .guard = with_catalog_lock,
	 RPC_PARAMS(struct drive_params, detach_table))

static const struct param scrub_table[] = {
	PARAM_REQUIRED("name", param_name, struct drive_params, name),
	PARAM_OPTIONAL("trust", param_string, struct drive_params, drive.bdev),
	PARAMS_END,
};

static int scrub_pool(struct rpc_call *call, struct pvfs_error *error)
{
	const struct drive_params *params = call->params;
	const struct pool_record *record = pool_record_find(params->name, error);
	const char *trust = params->drive.bdev;
	uint64_t job = 0;

	if (!record || !pool_if_online(record, error))
		return error->code;

	const struct member *trusted = trust ? drives_find(record->stack, trust) : NULL;

	if (trust && !trusted)
		return pvfs_fail(error, -ENODEV, "bdev '%s' is not a working drive of pool '%s'",
				 trust, record->name);
	return upkeep_scrub(record->stack, trusted, &job, error) ?: reply_with_job(call, job);
}
PVFS_RPC(pvfs_pool_scrub, .handler = scrub_pool, .guard = with_catalog_lock,
	 RPC_PARAMS(struct drive_params, scrub_table))

static const struct param set_table[] = {
	PARAM_REQUIRED("name", param_name, struct drive_params, name),
	PARAM_REQUIRED("scrub_interval_s", param_uint64, struct drive_params, interval_s),
	PARAMS_END,
};

static int set_pool(struct rpc_call *call, struct pvfs_error *error)
{
	const struct drive_params *params = call->params;
	struct pool_record *record = pool_record_find(params->name, error);

	return record ? catalog_set_scrub_interval(record, params->interval_s, error) : error->code;
}
PVFS_RPC(pvfs_pool_set, .handler = set_pool, .guard = with_catalog_lock,
	 RPC_PARAMS(struct drive_params, set_table))

/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods for background work. */
#include "guards.h"
#include "jobs/job.h"
#include "listings.h"
#include "support/fiber.h"

struct cancel_params {
	uint64_t id;
};

static const struct param cancel_table[] = {
	PARAM_REQUIRED("id", param_uint64, struct cancel_params, id),
	PARAMS_END,
};

static int cancel_job(struct rpc_call *call, struct pvfs_error *error)
{
	const struct cancel_params *params = call->params;

	for (struct job *job = NULL; (job = job_next(job));) {
		if (job->id == params->id) {
			job->is_cancelled = true;
			return 0;
		}
	}
	return pvfs_fail(error, -ENODEV, "there is no job %lu: it may have ended", params->id);
}
PVFS_RPC(pvfs_job_cancel, .handler = cancel_job, .guard = without_catalog_lock,
	 RPC_PARAMS(struct cancel_params, cancel_table))

static int reply_with_jobs(struct rpc_call *call, struct pvfs_error *error)
{
	return rpc_reply_array(call, list_jobs);
}
PVFS_RPC(pvfs_job_list, .handler = reply_with_jobs, .guard = without_catalog_lock)

static int reply_with_longest_step(struct rpc_call *call, struct pvfs_error *error)
{
	spdk_json_write_uint64(rpc_reply(call), fiber_take_longest_turn_us());
	return 0;
}
PVFS_RPC(pvfs_take_longest_step_us, .handler = reply_with_longest_step)

/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods for background work. */
#include "catalog/readings.h"
#include "guards.h"
#include "jobs/job.h"
#include "listings.h"
#include "support/fiber.h"

struct job_params {
	uint64_t id, done_bytes, total_bytes;
	bool ended;
};

static const struct param cancel_table[] = {
	PARAM_REQUIRED("id", param_uint64, struct job_params, id),
	PARAMS_END,
};

static int cancel_job(struct rpc_call *call, struct pvfs_error *error)
{
	const struct job_params *params = call->params;
	struct job *job = job_find(params->id, error);

	if (!job)
		return pvfs_fail(error, -ENODEV, "there is no job %lu: it may have ended",
				 params->id);
	job->is_cancelled = true;
	if (job->on_cancel)
		job->on_cancel(job);
	return 0;
}
PVFS_RPC(pvfs_job_cancel, .handler = cancel_job, .guard = without_catalog_lock,
	 RPC_PARAMS(struct job_params, cancel_table))

static const struct param report_table[] = {
	PARAM_REQUIRED("id", param_uint64, struct job_params, id),
	PARAM_REQUIRED("done_bytes", param_uint64, struct job_params, done_bytes),
	PARAM_REQUIRED("total_bytes", param_uint64, struct job_params, total_bytes),
	PARAMS_END,
};

/* For a job whose client does the copying, and learns here if it has failed. */
static int take_report(struct rpc_call *call, struct pvfs_error *error)
{
	const struct job_params *params = call->params;
	struct job *job = job_find(params->id, error);

	if (!job || (job_is_reading(job) && !reading_find(params->id, error)))
		return error->code;
	job->done_bytes = params->done_bytes;
	job->total_bytes = params->total_bytes;
	return 0;
}
PVFS_RPC(pvfs_job_report, .handler = take_report, RPC_PARAMS(struct job_params, report_table))

static const struct param list_table[] = {
	PARAM_OPTIONAL("ended", param_bool, struct job_params, ended),
	PARAMS_END,
};

static int reply_with_jobs(struct rpc_call *call, struct pvfs_error *error)
{
	const struct job_params *params = call->params;

	return rpc_reply_array(call, params->ended ? list_ended_jobs : list_jobs);
}
PVFS_RPC(pvfs_job_list, .handler = reply_with_jobs, .guard = without_catalog_lock,
	 RPC_PARAMS(struct job_params, list_table))

static int reply_with_longest_step(struct rpc_call *call, struct pvfs_error *error)
{
	spdk_json_write_uint64(rpc_reply(call), fiber_take_longest_turn_us());
	return 0;
}
PVFS_RPC(pvfs_take_longest_step_us, .handler = reply_with_longest_step)

/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods behind backups and exports. A reading lasts only as long as its caller's connection.
 */
#include "catalog/readings.h"

#include "catalog/backups.h"
#include "connections.h"
#include "guards.h"

#define END_POLL_US 500

static int decode_kind(const struct spdk_json_val *value, void *out)
{
	static const char *const kinds[] = { "backup", "export", "serve", NULL };
	const char *const *kind = kinds;

	while (*kind && !spdk_json_strequal(value, *kind))
		kind++;
	*(const char **)out = *kind;
	return !*kind;
}

static const struct param_type param_kind = { decode_kind, "must be backup, export or serve",
					      false };

static const struct param begin_table[] = {
	PARAM_REQUIRED("kind", param_kind, struct reading_spec, kind),
	PARAM_OPTIONAL("snapshot", param_string, struct reading_spec, snapshot),
	PARAM_OPTIONAL("volumes", param_names, struct reading_spec, volumes),
	PARAM_OPTIONAL("mark", param_bool, struct reading_spec, marks),
	PARAM_OPTIONAL("since", param_names, struct reading_spec, since),
	PARAMS_END,
};

static void describe(const struct source *source, struct spdk_json_write_ctx *w)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "name", source->name);
	spdk_json_write_named_uint64(w, "size_bytes", source->snapshot->entry.size);
	if (source->loan)
		spdk_json_write_named_uuid(w, "uuid", &source->loan->from->entry.uuid);
	if (source->loan && source->loan->mark.id)
		spdk_json_write_named_string_fmt(w, "mark", "%016lx", source->loan->mark.id);
	spdk_json_write_named_bool(w, "exact", source->is_exact);
	volume_describe(source->volume, w);
	spdk_json_write_object_end(w);
}

static int begin_reading(struct rpc_call *call, struct pvfs_error *error)
{
	const struct reading_spec *spec = call->params;

	if (!spec->snapshot == !spec->volumes || (spec->snapshot && (spec->marks || spec->since)))
		return pvfs_fail(error, -EINVAL, "give either 'volumes', or 'snapshot' alone");

	struct reading *reading = catalog_begin_reading(spec, error);

	if (!reading)
		return error->code;
	reading->client = connection_watch(call);
	readings_abandon(NULL);

	struct spdk_json_write_ctx *w = rpc_reply(call);

	spdk_json_write_object_begin(w);
	spdk_json_write_named_uint64(w, "job", reading->job.id);
	spdk_json_write_named_array_begin(w, "sources");
	for (size_t i = 0; i < reading->count; i++)
		describe(&reading->sources[i], w);
	spdk_json_write_array_end(w);
	spdk_json_write_object_end(w);
	return 0;
}
PVFS_RPC(pvfs_read_begin, .handler = begin_reading, .guard = with_catalog_lock,
	 RPC_PARAMS(struct reading_spec, begin_table))

struct ranges_params {
	uint64_t job, source, cursor;
	bool changed;
};

static const struct param ranges_table[] = {
	PARAM_REQUIRED("job", param_uint64, struct ranges_params, job),
	PARAM_REQUIRED("source", param_uint64, struct ranges_params, source),
	PARAM_OPTIONAL("changed", param_bool, struct ranges_params, changed),
	PARAM_OPTIONAL("cursor", param_uint64, struct ranges_params, cursor),
	PARAMS_END,
};

static int reply_with_ranges(struct rpc_call *call, struct pvfs_error *error)
{
	struct ranges_params *params = call->params;
	struct reading *reading = reading_find(params->job, error);

	if (!reading)
		return error->code;
	if (params->source >= reading->count)
		return pvfs_fail(error, -EINVAL, "'source' must be below %zu", reading->count);

	struct spdk_json_write_ctx *w = rpc_reply(call);

	spdk_json_write_object_begin(w);
	spdk_json_write_named_array_begin(w, "ranges");

	bool has_more = reading_write_ranges(reading, &reading->sources[params->source],
					     params->changed, &params->cursor, w);

	spdk_json_write_array_end(w);
	if (has_more)
		spdk_json_write_named_uint64(w, "cursor", params->cursor);
	spdk_json_write_object_end(w);
	return 0;
}
PVFS_RPC(pvfs_read_ranges, .handler = reply_with_ranges,
	 RPC_PARAMS(struct ranges_params, ranges_table))

struct end_params {
	uint64_t job;
	const char *failure;
};

static const struct param end_table[] = {
	PARAM_REQUIRED("job", param_uint64, struct end_params, job),
	PARAM_OPTIONAL("failure", param_string, struct end_params, failure),
	PARAMS_END,
};

static int end_reading(struct rpc_call *call, struct pvfs_error *error)
{
	const struct end_params *params = call->params;
	struct reading *reading = reading_find(params->job, error);
	struct pvfs_error failure;

	pvfs_fail(&failure, -EIO, "%s", params->failure ?: "");
	if (reading)
		reading_end(reading, params->failure ? &failure : NULL);
	for (struct job *job; (job = job_find(params->job, &failure)) && job_is_reading(job);)
		fiber_sleep(END_POLL_US);
	return reading ? 0 : error->code;
}
PVFS_RPC(pvfs_read_end, .handler = end_reading, RPC_PARAMS(struct end_params, end_table))

struct backup_params {
	const char *vm;
	uint32_t max_age_s;
};

static const struct param note_table[] = {
	PARAM_REQUIRED("vm", param_string, struct backup_params, vm),
	PARAMS_END,
};

static int note_backup(struct rpc_call *call, struct pvfs_error *error)
{
	const struct backup_params *params = call->params;

	return catalog_note_backup(params->vm, error);
}
PVFS_RPC(pvfs_backup_note, .handler = note_backup, .guard = with_catalog_lock,
	 RPC_PARAMS(struct backup_params, note_table))

static const struct param expect_table[] = {
	PARAM_REQUIRED("vm", param_string, struct backup_params, vm),
	PARAM_REQUIRED("max_age_s", param_limit, struct backup_params, max_age_s),
	PARAMS_END,
};

static int expect_backups(struct rpc_call *call, struct pvfs_error *error)
{
	const struct backup_params *params = call->params;

	return catalog_expect_backups(params->vm, params->max_age_s, error);
}
PVFS_RPC(pvfs_backup_expect, .handler = expect_backups, .guard = with_catalog_lock,
	 RPC_PARAMS(struct backup_params, expect_table))

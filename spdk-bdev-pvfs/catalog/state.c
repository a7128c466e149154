/* SPDX-License-Identifier: BSD-3-Clause */
/* The state file. docs/formats.md describes it. */
#include "catalog.h"
#include "spdk/log.h"
#include "spdk/string.h"
#include "support/json_text.h"
#include "support/sealed.h"

static char path[PATH_MAX - sizeof(".new")];
static const struct sealed_file state_file = { .path = path, .format = 1, .mode = 0666 };

static void write_recipe(const struct base *base, struct spdk_json_write_ctx *w)
{
	if (base->recipe) {
		spdk_json_write_name(w, "recipe");
		spdk_json_write_val_raw(w, base->recipe, strlen(base->recipe));
	}
}

static void write_state(void *unused, struct spdk_json_write_ctx *w)
{
	const struct volume_record *volume;
	const struct pool_record *pool;

	spdk_json_write_object_begin(w);
	spdk_json_write_named_uuid(w, "host_id", &lease_host);
	spdk_json_write_named_array_begin(w, "pools");
	TAILQ_FOREACH(pool, &catalog.pools, link) {
		if (pool->leaving)
			continue;
		spdk_json_write_object_begin(w);
		pool_record_write(pool, w);
		write_recipe(&pool->base, w);
		spdk_json_write_object_end(w);
	}
	spdk_json_write_array_end(w);

	spdk_json_write_named_array_begin(w, "volumes");
	TAILQ_FOREACH(volume, &catalog.volumes, link) {
		if (volume->leaving || volume_is_draft(volume) ||
		    (volume->pool && volume->pool->leaving))
			continue;
		spdk_json_write_object_begin(w);
		volume_record_write(volume, w);
		write_recipe(&volume->base, w);
		spdk_json_write_object_end(w);
	}
	spdk_json_write_array_end(w);

	spdk_json_write_named_array_begin(w, "snapshots");
	snapshot_names_write(w);
	spdk_json_write_array_end(w);
	spdk_json_write_object_end(w);
}

static int replace_file(void *text)
{
	return sealed_save(&state_file, text);
}

int state_save(struct pvfs_error *error)
{
	if (!catalog.state_path)
		return 0;

	char *text = json_text_write(write_state, NULL, SPDK_JSON_WRITE_FLAG_FORMATTED);
	int rc = text ? fiber_offload(replace_file, text) : -ENOMEM;

	free(text);
	return rc ? pvfs_fail(error, rc, "cannot save %s: %s", catalog.state_path,
			      spdk_strerror(-rc)) :
		    0;
}

void state_save_or_warn(void)
{
	struct pvfs_error error;

	if (state_save(&error))
		SPDK_WARNLOG("%s\n", error.text);
}

static int add_pool(const struct spdk_json_val *object, struct pvfs_error *error)
{
	struct arguments pool;
	bool added = !arguments_decode(object, ARG_NAME | ARG_UUID | ARG_BASE_BDEV,
				       ARG_DEVICE | ARG_RECIPE, &pool, error) &&
		     pool_record_add(&pool, error);

	arguments_free(&pool);
	return added ? 0 : error->code;
}

static int add_volume(const struct spdk_json_val *object, struct pvfs_error *error)
{
	unsigned int always = ARG_NAME | ARG_VM | ARGS_POLICY | ARG_SIZE_BYTES | ARG_BLOCK_SIZE |
			      ARG_READ_ONLY | ARG_UUID;
	struct volume_record *record = NULL;
	struct arguments volume;

	if (!arguments_decode(object, always,
			      ARG_POOL | ARG_THIN | ARG_BASE_BDEV | ARG_DEVICE | ARG_RECIPE |
				      ARGS_GRANT,
			      &volume, error))
		record = volume_record_add(&volume, error);
	if (record)
		arguments_set_policy(&volume, record->vm);
	arguments_free(&volume);
	return record ? 0 : error->code;
}

static int add_each(const struct spdk_json_val *state, const char *name,
		    int (*add)(const struct spdk_json_val *, struct pvfs_error *),
		    struct pvfs_error *error)
{
	const struct spdk_json_val *array = json_member(state, name);

	if (!array || array->type != SPDK_JSON_VAL_ARRAY_BEGIN)
		return pvfs_fail(error, -EINVAL, "it has no list of %s", name);
	for (const struct spdk_json_val *object = NULL; (object = json_element(array, object));) {
		if (add(object, error))
			return error->code;
	}
	return 0;
}

static int add_records(const struct spdk_json_val *state, void *unused, struct pvfs_error *error)
{
	const struct spdk_json_val *host = json_member(state, "host_id");

	if (host && spdk_json_decode_uuid(host, &lease_host))
		return pvfs_fail(error, -EINVAL, "its 'host_id' is not a UUID");
	if (add_each(state, "pools", add_pool, error) ||
	    add_each(state, "volumes", add_volume, error))
		return error->code;
	return json_member(state, "snapshots") ?
		       add_each(state, "snapshots", snapshot_names_read, error) :
		       0;
}

int pvfs_keep_state(const char *directory, const char *rpc_socket, struct pvfs_error *error)
{
	static char socket_path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%s/state.json", directory) >= (int)sizeof(path))
		return pvfs_fail(error, -ENAMETOOLONG, "the state folder's path is too long");
	spdk_uuid_generate(&lease_host);
	if (sealed_load(&state_file, add_records, NULL, error))
		return error->code;

	snprintf(socket_path, sizeof(socket_path), "%s", rpc_socket);
	catalog.state_path = path;
	catalog.rpc_socket = socket_path;
	return keeper_restore() ? pvfs_fail(error, -ENOMEM, "out of memory") : 0;
}

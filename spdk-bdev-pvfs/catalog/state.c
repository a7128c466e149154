/* SPDX-License-Identifier: BSD-3-Clause */
#include "state.h"

#include "policy.h"
#include "records.h"
#include "snapshot_names.h"
#include "spdk/log.h"
#include "spdk/string.h"
#include "stack/upkeep.h"
#include "support/json_text.h"
#include "support/sealed.h"

static char path[PATH_MAX - sizeof(".new")], folder[PATH_MAX];
static const struct sealed_file state_file = { .path = path, .format = 1, .mode = 0666 };

static void write_recipe(const char *name, const struct base *base, struct spdk_json_write_ctx *w)
{
	if (base->recipe) {
		spdk_json_write_name(w, name);
		spdk_json_write_val_raw(w, base->recipe, strlen(base->recipe));
	}
}

static void write_backups(const struct vm *vm, struct spdk_json_write_ctx *w)
{
	if (!vm->backups.last && !vm->backups.max_age_s)
		return;
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "vm", vm->name);
	spdk_json_write_named_uint64(w, "last", vm->backups.last);
	spdk_json_write_named_uint64(w, "expected_since", vm->backups.expected_since);
	spdk_json_write_named_uint64(w, "max_age_s", vm->backups.max_age_s);
	spdk_json_write_object_end(w);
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
		if (pool->scrub_interval_s != DEFAULT_SCRUB_INTERVAL_S)
			spdk_json_write_named_uint64(w, "scrub_interval_s", pool->scrub_interval_s);
		write_recipe("recipe", &pool->base, w);
		write_recipe("mirror_recipe", &pool->mirror, w);
		spdk_json_write_object_end(w);
	}
	spdk_json_write_array_end(w);

	spdk_json_write_named_array_begin(w, "volumes");
	TAILQ_FOREACH(volume, &catalog.volumes, link) {
		if (volume->leaving || volume->is_unclaimed || volume_is_draft(volume) ||
		    (volume->pool && volume->pool->leaving))
			continue;
		spdk_json_write_object_begin(w);
		volume_record_write(volume, w);
		write_recipe("recipe", &volume->base, w);
		if (volume->move.id) {
			spdk_json_write_named_uuid(w, "moving_to", &volume->move.target);
			spdk_json_write_named_uint64(w, "move", volume->move.id);
		}
		spdk_json_write_object_end(w);
		fiber_pace();
	}
	spdk_json_write_array_end(w);

	spdk_json_write_named_array_begin(w, "snapshots");
	snapshot_names_write(w);
	spdk_json_write_array_end(w);

	spdk_json_write_named_array_begin(w, "backups");
	for (const struct vm *vm = NULL; (vm = vm_next(vm));)
		write_backups(vm, w);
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

	catalog.state_is_stale = false;

	char *text = json_text_write(write_state, NULL, SPDK_JSON_WRITE_FLAG_FORMATTED);
	int rc = text ? fiber_offload(replace_file, text) : -ENOMEM;

	free(text);
	if (rc)
		return pvfs_fail(error, rc, "cannot save %s: %s", catalog.state_path,
				 spdk_strerror(-rc));
	return 0;
}

void state_save_or_warn(void)
{
	struct pvfs_error error;

	if (state_save(&error))
		SPDK_WARNLOG("%s\n", error.text);
}

static const struct param pool_members[] = {
	PARAM_REQUIRED("name", param_name, struct pool_spec, name),
	PARAM_REQUIRED("base_bdev", param_string, struct pool_spec, base.bdev),
	PARAM_REQUIRED("uuid", param_uuid, struct pool_spec, uuid),
	PARAM_OPTIONAL("device", param_name, struct pool_spec, base.device),
	PARAM_OPTIONAL("recipe", param_recipe, struct pool_spec, base.recipe),
	PARAM_OPTIONAL("mirror_bdev", param_string, struct pool_spec, mirror.bdev),
	PARAM_OPTIONAL("mirror_recipe", param_recipe, struct pool_spec, mirror.recipe),
	PARAM_FLAGGED("scrub_interval_s", param_uint64, struct pool_spec, scrub_interval_s,
		      has_scrub_interval, false),
	KEY_PARAMS(struct pool_spec, key),
	PARAMS_END,
};

static int add_pool(const struct spdk_json_val *object, struct pvfs_error *error)
{
	const struct pool_record *record = NULL;
	struct pool_spec spec = { 0 };

	if (params_decode(pool_members, object, &spec, error) == 0)
		record = pool_record_add(&spec, error);
	params_free(pool_members, &spec);
	return record ? 0 : error->code;
}

struct saved_volume {
	struct volume_spec spec;
	struct policy_change policy;
};

static const struct param volume_members[] = {
	PARAM_REQUIRED("name", param_name, struct saved_volume, spec.name),
	PARAM_REQUIRED("vm", param_string, struct saved_volume, spec.vm),
	POLICY_PARAMS(struct saved_volume, policy, true),
	PARAM_REQUIRED("block_size", param_block_size, struct saved_volume, spec.block_size),
	PARAM_REQUIRED("size_bytes", param_uint64, struct saved_volume, spec.size),
	PARAM_REQUIRED("read_only", param_bool, struct saved_volume, spec.read_only),
	PARAM_REQUIRED("uuid", param_uuid, struct saved_volume, spec.uuid),
	PARAM_OPTIONAL("pool", param_string, struct saved_volume, spec.pool),
	PARAM_OPTIONAL("thin", param_bool, struct saved_volume, spec.thin),
	PARAM_OPTIONAL("base_bdev", param_string, struct saved_volume, spec.base.bdev),
	PARAM_OPTIONAL("device", param_name, struct saved_volume, spec.base.device),
	PARAM_OPTIONAL("recipe", param_recipe, struct saved_volume, spec.base.recipe),
	PARAM_OPTIONAL("moving_to", param_uuid, struct saved_volume, spec.move.target),
	PARAM_OPTIONAL("move", param_uint64, struct saved_volume, spec.move.id),
	GRANT_PARAMS(struct saved_volume, spec.grant),
	PARAMS_END,
};

static int add_volume(const struct spdk_json_val *object, struct pvfs_error *error)
{
	struct volume_record *record = NULL;
	struct saved_volume saved = { 0 };

	if (params_decode(volume_members, object, &saved, error) == 0)
		record = volume_record_add(&saved.spec, error);
	if (record)
		policy_change_apply(&saved.policy, record->vm);
	params_free(volume_members, &saved);
	return record ? 0 : error->code;
}

struct saved_backups {
	const char *vm;
	struct vm_backups backups;
};

static const struct param backups_members[] = {
	PARAM_REQUIRED("vm", param_string, struct saved_backups, vm),
	PARAM_REQUIRED("last", param_uint64, struct saved_backups, backups.last),
	PARAM_REQUIRED("expected_since", param_uint64, struct saved_backups,
		       backups.expected_since),
	PARAM_REQUIRED("max_age_s", param_uint64, struct saved_backups, backups.max_age_s),
	PARAMS_END,
};

/* The VM's last volume may have been leaving. */
static int add_backups(const struct spdk_json_val *object, struct pvfs_error *error)
{
	struct saved_backups saved = { 0 };
	int rc = params_decode(backups_members, object, &saved, error);
	struct vm *vm = rc ? NULL : vm_find(saved.vm, error);

	if (vm)
		vm->backups = saved.backups;
	params_free(backups_members, &saved);
	return rc;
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
	if (add_each(state, "pools", add_pool, error))
		return error->code;
	if (add_each(state, "volumes", add_volume, error))
		return error->code;
	if (json_member(state, "snapshots") &&
	    add_each(state, "snapshots", snapshot_names_read, error))
		return error->code;
	return json_member(state, "backups") ? add_each(state, "backups", add_backups, error) : 0;
}

int state_load(const char *directory, struct pvfs_error *error)
{
	if (snprintf(path, sizeof(path), "%s/state.json", directory) >= (int)sizeof(path))
		return pvfs_fail(error, -ENAMETOOLONG, "the state folder's path is too long");
	spdk_uuid_generate(&lease_host);
	if (sealed_load(&state_file, add_records, NULL, error))
		return error->code;
	snprintf(folder, sizeof(folder), "%s", directory);
	catalog.state_path = path;
	catalog.state_folder = folder;
	return 0;
}

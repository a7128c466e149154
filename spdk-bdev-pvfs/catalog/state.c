/* SPDX-License-Identifier: BSD-3-Clause */
/* The state file. docs/formats.md describes it. */
#include "catalog.h"
#include "spdk/crc32.h"
#include "spdk/string.h"
#include "support/durable.h"
#include "support/json_text.h"

#define STATE_FORMAT 1
#define MAX_STATE_BYTES (64L << 20)

/* The checksum is of all that follows this line. */
#define FIRST_LINE "{\"format\": %u, \"crc32c\": %u,\n"

static uint32_t checksum(const char *text)
{
	return ~spdk_crc32c_update(text, strlen(text), ~0U);
}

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
		if (volume->leaving || (volume->pool && volume->pool->leaving))
			continue;
		spdk_json_write_object_begin(w);
		volume_record_write(volume, w);
		write_recipe(&volume->base, w);
		spdk_json_write_object_end(w);
	}
	spdk_json_write_array_end(w);
	spdk_json_write_object_end(w);
}

static int replace_file(void *argument)
{
	const char *members = (const char *)argument + strlen("{\n");
	char *text = spdk_sprintf_alloc(FIRST_LINE "%s", STATE_FORMAT, checksum(members), members);
	int rc = text ? durable_replace(catalog.state_path, text, 0666) : -ENOMEM;

	free(text);
	return rc;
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

static bool read_number(const struct spdk_json_val *state, const char *name, uint32_t *number)
{
	const struct spdk_json_val *value = json_member(state, name);

	return value && spdk_json_decode_uint32(value, number) == 0;
}

static int add_records(char *text, struct pvfs_error *error)
{
	const char *line_end = strchr(text, '\n');
	uint32_t format, stated, computed = line_end ? checksum(line_end + 1) : 0;
	struct spdk_json_val *state = json_text_parse(text);
	const struct spdk_json_val *host = state ? json_member(state, "host_id") : NULL;
	int rc;

	if (!state || !read_number(state, "format", &format))
		rc = pvfs_fail(error, -EINVAL, "it is damaged: not JSON with a format");
	else if (format != STATE_FORMAT)
		rc = pvfs_fail(error, -ENOTSUP,
			       "it has format %u, and this pvfsd reads %u: upgrade pvfsd", format,
			       STATE_FORMAT);
	else if (!read_number(state, "crc32c", &stated) || stated != computed)
		rc = pvfs_fail(error, -EINVAL, "it is damaged: its checksum is wrong");
	else if (host && spdk_json_decode_uuid(host, &lease_host))
		rc = pvfs_fail(error, -EINVAL, "its 'host_id' is not a UUID");
	else
		rc = add_each(state, "pools", add_pool, error) ?:
			     add_each(state, "volumes", add_volume, error);
	free(state);
	return rc;
}

static int load(const char *path, struct pvfs_error *error)
{
	FILE *file = fopen(path, "re");
	struct stat status;

	if (!file)
		return errno == ENOENT ? 0 : pvfs_fail(error, -errno, "%s", spdk_strerror(errno));

	bool plausible = fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode) &&
			 status.st_size <= MAX_STATE_BYTES;
	size_t size = plausible ? (size_t)status.st_size : 0;
	char *text = calloc(1, size + 1);
	int rc;

	if (!plausible || !text || fread(text, 1, size, file) != size || strlen(text) != size)
		rc = pvfs_fail(error, -EIO, "it is damaged: not readable as text of up to 64 MiB");
	else
		rc = add_records(text, error);
	free(text);
	fclose(file);
	return rc;
}

int pvfs_keep_state(const char *directory, const char *rpc_socket, struct pvfs_error *error)
{
	static char path[PATH_MAX - sizeof(".new")], socket_path[PATH_MAX];
	struct pvfs_error cause;

	if (snprintf(path, sizeof(path), "%s/state.json", directory) >= (int)sizeof(path))
		return pvfs_fail(error, -ENAMETOOLONG, "the state folder's path is too long");
	spdk_uuid_generate(&lease_host);
	if (load(path, &cause))
		return pvfs_fail(error, cause.code, "cannot use %s, which is left untouched: %s",
				 path, cause.text);

	snprintf(socket_path, sizeof(socket_path), "%s", rpc_socket);
	catalog.state_path = path;
	catalog.rpc_socket = socket_path;
	return keeper_restore() ? pvfs_fail(error, -ENOMEM, "out of memory") : 0;
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "keys.h"

#include "records.h"
#include "spdk/string.h"
#include "support/durable.h"

struct key_file {
	char folder[PATH_MAX], path[KEY_PATH_BYTES];
	const char *secret;
};

static int locate(struct key_file *key, const char *name, struct pvfs_error *error)
{
	if (!catalog.state_path)
		return pvfs_fail(error, -ENOTSUP, "this program keeps no state");
	snprintf(key->folder, sizeof(key->folder), "%s/keys", catalog.state_folder);
	snprintf(key->path, sizeof(key->path), "%s/%s.key", key->folder, name);
	return 0;
}

static int store(void *argument)
{
	const struct key_file *key = argument;

	if (mkdir(key->folder, 0700) && errno != EEXIST)
		return -errno;
	return durable_replace(key->path, key->secret, 0600);
}

int catalog_store_key(const char *name, const char *secret, char path[KEY_PATH_BYTES],
		      struct pvfs_error *error)
{
	struct key_file key = { .secret = secret };

	if (locate(&key, name, error))
		return error->code;

	int rc = fiber_offload(store, &key);

	if (rc)
		return pvfs_fail(error, rc, "cannot save %s: %s", key.path, spdk_strerror(-rc));
	memcpy(path, key.path, sizeof(key.path));
	return 0;
}

static int remove_file(void *path)
{
	return durable_remove(path);
}

int catalog_forget_key(const char *name, struct pvfs_error *error)
{
	struct key_file key;

	if (locate(&key, name, error))
		return error->code;

	int rc = fiber_offload(remove_file, key.path);

	if (rc)
		return pvfs_fail(error, rc, "cannot remove %s: %s", key.path, spdk_strerror(-rc));
	return 0;
}

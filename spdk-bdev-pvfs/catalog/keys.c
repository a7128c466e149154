/* SPDX-License-Identifier: BSD-3-Clause */
/* The secrets of remote bases: a file each in the state folder, which only our own user can read.
 */
#include "catalog.h"
#include "spdk/string.h"
#include "support/durable.h"

struct key_file {
	char folder[PATH_MAX], path[PATH_MAX + PVFS_NAME_MAX + sizeof("/.key")];
	const char *secret;
};

static int locate(struct key_file *key, const struct arguments *arguments, struct pvfs_error *error)
{
	if (!catalog.state_path)
		return pvfs_fail(error, -ENOTSUP, "this program keeps no state");
	snprintf(key->folder, sizeof(key->folder), "%.*s/keys",
		 (int)(strrchr(catalog.state_path, '/') - catalog.state_path), catalog.state_path);
	snprintf(key->path, sizeof(key->path), "%s/%s.key", key->folder, arguments->name);
	key->secret = arguments->secret;
	return 0;
}

static int store(void *argument)
{
	const struct key_file *key = argument;

	if (mkdir(key->folder, 0700) && errno != EEXIST)
		return -errno;
	return durable_replace(key->path, key->secret, 0600);
}

int catalog_store_key(struct arguments *arguments, struct pvfs_error *error)
{
	struct key_file key;

	if (locate(&key, arguments, error))
		return error->code;

	int rc = fiber_offload(store, &key);

	if (rc)
		return pvfs_fail(error, rc, "cannot save %s: %s", key.path, spdk_strerror(-rc));
	/* The answer. */
	free(arguments->name);
	arguments->name = strdup(key.path);
	return arguments->name ? 0 : pvfs_fail(error, -ENOMEM, "out of memory");
}

static int remove_file(void *path)
{
	return durable_remove(path);
}

int catalog_forget_key(struct arguments *arguments, struct pvfs_error *error)
{
	struct key_file key;

	if (locate(&key, arguments, error))
		return error->code;

	int rc = fiber_offload(remove_file, key.path);

	return rc ? pvfs_fail(error, rc, "cannot remove %s: %s", key.path, spdk_strerror(-rc)) : 0;
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "mount_use.h"

#include <stdlib.h>

static LIST_HEAD(, mount_use) mounts;

struct mount_use *mount_use_get(uint64_t id)
{
	struct mount_use *mount;

	LIST_FOREACH(mount, &mounts, link) {
		if (mount->id == id) {
			mount->references++;
			return mount;
		}
	}
	mount = malloc(sizeof(*mount));
	if (!mount)
		return NULL;
	*mount = (struct mount_use){ .id = id, .references = 1 };
	LIST_INSERT_HEAD(&mounts, mount, link);
	return mount;
}

void mount_use_put(struct mount_use *mount)
{
	if (!mount || --mount->references)
		return;
	LIST_REMOVE(mount, link);
	free(mount);
}

bool mount_use_any_is_over(void)
{
	const struct mount_use *mount;

	LIST_FOREACH(mount, &mounts, link) {
		if (mount_use_is_over(mount))
			return true;
	}
	return false;
}

bool mount_use_end_period(void)
{
	struct mount_use *mount;
	bool any = false;

	LIST_FOREACH(mount, &mounts, link) {
		mount->was_used = false;
		any |= mount_use_is_over(mount);
	}
	return any;
}

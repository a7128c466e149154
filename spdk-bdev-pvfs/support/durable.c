/* SPDX-License-Identifier: BSD-3-Clause */
#include "durable.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static int sync_directory_of(char *path)
{
	int fd = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int rc = fd < 0 || fsync(fd) ? -errno : 0;

	if (fd >= 0)
		close(fd);
	return rc;
}

/* One that a crash has left may have another mode, or hold a key. */
static int clear_draft(const char *path, char draft[PATH_MAX])
{
	if (snprintf(draft, PATH_MAX, "%s.new", path) >= PATH_MAX)
		return -ENAMETOOLONG;
	unlink(draft);
	return 0;
}

int durable_replace(const char *path, const char *text, mode_t mode)
{
	char draft[PATH_MAX];
	int rc = clear_draft(path, draft);

	if (rc)
		return rc;

	int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);

	if (fd < 0)
		return -errno;
	rc = dprintf(fd, "%s", text) < 0 || fsync(fd) ? -errno : 0;
	if ((close(fd) || rc || rename(draft, path)) && !rc)
		rc = -errno;
	if (rc)
		unlink(draft);
	return rc ?: sync_directory_of(draft);
}

int durable_remove(const char *path)
{
	char draft[PATH_MAX];
	int rc = clear_draft(path, draft);

	if (!rc && unlink(path))
		return errno == ENOENT ? 0 : -errno;
	return rc ?: sync_directory_of(draft);
}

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

int durable_replace(const char *path, const char *text, mode_t mode)
{
	char draft[PATH_MAX];

	if (snprintf(draft, sizeof(draft), "%s.new", path) >= (int)sizeof(draft))
		return -ENAMETOOLONG;

	int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);

	if (fd < 0)
		return -errno;

	int rc = dprintf(fd, "%s", text) < 0 || fsync(fd) ? -errno : 0;

	if ((close(fd) || rc || rename(draft, path)) && !rc)
		rc = -errno;
	return rc ?: sync_directory_of(draft);
}

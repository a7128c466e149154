/* SPDX-License-Identifier: BSD-3-Clause */
#include "linux_disk.h"

#include <sys/sysmacros.h>

#include "spdk/file.h"

/* Reads a file in the sysfs folder of a disk, or of a partition's disk. The caller frees it. */
static char *read_disk_attribute(dev_t disk, const char *name)
{
	char *text;

	for (int up = 0; up < 2; up++) {
		if (spdk_read_sysfs_attribute(&text, "/sys/dev/block/%u:%u/%s%s", major(disk),
					      minor(disk), up ? "../" : "", name) == 0)
			return text;
	}
	return NULL;
}

bool linux_disk_has_no_cache(int fd)
{
	struct stat status;

	if (fstat(fd, &status) || !S_ISBLK(status.st_mode))
		return false;

	char *mode = read_disk_attribute(status.st_rdev, "queue/write_cache");
	bool writes_through = mode && strcmp(mode, "write through") == 0;

	free(mode);
	return writes_through;
}

uint64_t linux_disk_sequence(int fd)
{
	struct stat status;

	if (fstat(fd, &status))
		return 0;

	dev_t disk = S_ISBLK(status.st_mode) ? status.st_rdev : status.st_dev;
	char *text = read_disk_attribute(disk, "diskseq");
	uint32_t sequence = text ? (uint32_t)strtoul(text, NULL, 10) : 0;

	free(text);
	return sequence;
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "file_identity.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

struct fd_path fd_path(int fd)
{
	struct fd_path path;

	/* The sandbox has made /proc/self/fd our working directory. */
	snprintf(path.text, sizeof(path.text), "%d", fd);
	return path;
}

int file_status(int fd, const char *name, struct statx *status)
{
	int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT;

	return statx(fd, name, flags, STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID, status) ?
		       -errno :
		       0;
}

struct file_key file_key_of(const struct statx *status)
{
	return (struct file_key){ status->stx_mnt_id,
				  makedev(status->stx_dev_major, status->stx_dev_minor),
				  status->stx_ino };
}

uint64_t file_fingerprint(int fd, const struct statx *status)
{
	union {
		struct file_handle handle;
		uint8_t bytes[sizeof(struct file_handle) + MAX_HANDLE_SZ];
	} room = { .handle.handle_bytes = MAX_HANDLE_SZ };
	uint64_t hash = (uint64_t)status->stx_btime.tv_sec << 32 | status->stx_btime.tv_nsec;
	int mount;

	if (name_to_handle_at(fd, "", &room.handle, &mount, AT_EMPTY_PATH))
		return hash;
	for (size_t i = 0; i < sizeof(room.handle) + room.handle.handle_bytes; i++)
		hash = (hash ^ room.bytes[i]) * UINT64_C(0x100000001b3);
	return hash;
}

uint64_t file_status_hash(const struct statx *status)
{
	const uint64_t parts[] = {
		status->stx_mode,
		status->stx_nlink,
		status->stx_uid,
		status->stx_gid,
		status->stx_size,
		status->stx_blocks,
		(uint64_t)status->stx_atime.tv_sec,
		status->stx_atime.tv_nsec,
		(uint64_t)status->stx_mtime.tv_sec,
		status->stx_mtime.tv_nsec,
		(uint64_t)status->stx_ctime.tv_sec,
		status->stx_ctime.tv_nsec,
	};
	uint64_t hash = 0;

	for (size_t i = 0; i < sizeof(parts) / sizeof(*parts); i++)
		hash = (hash ^ hash >> 32 ^ parts[i]) * UINT64_C(0x9e3779b97f4a7c15);
	return hash;
}

int file_key_compare(const void *left, const void *right)
{
	return memcmp(left, right, sizeof(struct file_key));
}

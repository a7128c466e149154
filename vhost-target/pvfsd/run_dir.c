/* SPDX-License-Identifier: BSD-3-Clause */
#include "run_dir.h"

#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host.h"
#include "share_record.h"

#define SOCKETS "vhost"

/*
 * A share's server may be root while we are not, so it makes its record and their folder readable
 * by all. It takes a folder that is there as it is.
 */
static bool hide_share_records(int run_dir)
{
	struct stat found;

	if (mkdirat(run_dir, SHARE_RECORDS, HOST_PRIVATE_DIRECTORY) == 0)
		return true;
	if (errno != EEXIST || fstatat(run_dir, SHARE_RECORDS, &found, AT_SYMLINK_NOFOLLOW))
		return false;
	return !(found.st_mode & S_IRWXO) ||
	       fchmodat(run_dir, SHARE_RECORDS, found.st_mode & ~S_IRWXO, AT_SYMLINK_NOFOLLOW) == 0;
}

/* The rights of each of these keep other users out, or let in only those that are allowed. */
static bool is_ours(const char *name)
{
	static const char *const names[] = { ".",	    "..",	"dpdk",
					     "run.lock",    "rpc.sock", "rpc.sock.lock",
					     SHARE_RECORDS, SOCKETS };

	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
		if (strcmp(name, names[i]) == 0)
			return true;
	}
	return false;
}

static bool holds_only_ours(DIR *run_dir)
{
	for (const struct dirent *entry; (entry = readdir(run_dir));) {
		if (!is_ours(entry->d_name))
			return false;
	}
	return true;
}

/*
 * A private folder with only our files in it is one that pvfsd 0.1 made. Any other folder that is
 * not passable has the operator's rights, which stay.
 */
static void let_others_pass(const char *path)
{
	DIR *run_dir = opendir(path);
	struct stat found;

	if (!run_dir)
		return;

	int fd = dirfd(run_dir);

	if (fd < 0 || fstat(fd, &found))
		err(EXIT_FAILURE, "--run-dir: %s", path);

	mode_t mode = found.st_uid == geteuid() ? found.st_mode & ACCESSPERMS : 0;

	if (mode == HOST_PASSABLE_DIRECTORY ||
	    (mode == HOST_PRIVATE_DIRECTORY && holds_only_ours(run_dir))) {
		if (!hide_share_records(fd))
			warn("--run-dir: cannot close %s/" SHARE_RECORDS " to other users", path);
		else if (fchmod(fd, found.st_mode | S_IXOTH))
			err(EXIT_FAILURE, "--run-dir: %s", path);
	}
	closedir(run_dir);
}

char *run_dir_prepare(const char *run_dir)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/" SOCKETS, run_dir);

	char *sockets = host_make_directory("--run-dir", path, HOST_PASSABLE_DIRECTORY);

	/* Each socket's own rights decide. */
	if (chmod(sockets, HOST_PASSABLE_DIRECTORY))
		err(EXIT_FAILURE, "--run-dir: %s", sockets);
	host_remove_sockets(sockets);
	let_others_pass(run_dir);
	return sockets;
}

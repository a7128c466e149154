/* SPDX-License-Identifier: BSD-3-Clause */
#include "host.h"

#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* A daemon that was just killed holds its locks until the kernel has freed its memory. */
#define LOCK_PATIENCE_MS 2000

char *host_make_directory(const char *flag, const char *path, mode_t mode)
{
	char *partial = strdup(path);
	mode_t mask = umask(0);

	if (!partial)
		err(EXIT_FAILURE, "%s", flag);

	for (size_t end = 1; end <= strlen(path); end++) {
		if (path[end] != '/' && path[end] != '\0')
			continue;
		partial[end] = '\0';
		if (mkdir(partial, mode) && errno != EEXIST)
			err(EXIT_FAILURE, "%s: cannot make %s", flag, partial);
		partial[end] = path[end];
	}
	free(partial);
	umask(mask);

	char *absolute = realpath(path, NULL);
	struct stat found;

	if (!absolute || stat(absolute, &found))
		err(EXIT_FAILURE, "%s: %s", flag, path);
	if (!S_ISDIR(found.st_mode))
		errx(EXIT_FAILURE, "%s: %s is not a directory", flag, path);
	return absolute;
}

void host_lock_directory(const char *flag, const char *path, const char *lock_name)
{
	int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	int lock = directory < 0 ? -1 :
				   openat(directory, lock_name,
					  O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	if (lock < 0)
		err(EXIT_FAILURE, "%s: cannot write in %s", flag, path);
	close(directory);
	for (int waited_ms = 0; flock(lock, LOCK_EX | LOCK_NB); waited_ms++) {
		if (waited_ms == LOCK_PATIENCE_MS)
			errx(EXIT_FAILURE, "%s: another pvfsd is using %s", flag, path);
		usleep(1000);
	}
}

void host_remove_sockets(const char *path)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *directory = fd < 0 ? NULL : fdopendir(fd);

	if (!directory)
		err(EXIT_FAILURE, "%s", path);
	for (const struct dirent *entry; (entry = readdir(directory));) {
		if (entry->d_type == DT_SOCK)
			unlinkat(fd, entry->d_name, 0);
	}
	closedir(directory);
}

static long count_hugepages(const char *kind, long page_size)
{
	char path[96], text[32] = "";

	snprintf(path, sizeof(path), "/sys/kernel/mm/hugepages/hugepages-%ldkB/%s_hugepages",
		 page_size >> 10, kind);

	FILE *file = fopen(path, "re");

	if (!file)
		return 0;

	long pages = fgets(text, sizeof(text), file) ? strtol(text, NULL, 10) : 0;

	fclose(file);
	return pages;
}

/* Of the mounts that have enough, the one with the smallest pages: larger ones are for guests. */
static const char *mount_with(const char *kind, int mib)
{
	static char best[PATH_MAX];
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	long page_size = LONG_MAX;

	for (const struct mntent *mount; mounts && (mount = getmntent(mounts));) {
		struct statfs found;

		if (strcmp(mount->mnt_type, "hugetlbfs") != 0 || access(mount->mnt_dir, W_OK) ||
		    statfs(mount->mnt_dir, &found) || found.f_bsize >= page_size ||
		    count_hugepages(kind, found.f_bsize) * found.f_bsize < (long)mib << 20)
			continue;
		page_size = found.f_bsize;
		snprintf(best, sizeof(best), "%s", mount->mnt_dir);
	}
	if (mounts)
		endmntent(mounts);
	return page_size == LONG_MAX ? NULL : best;
}

const char *host_find_hugepages(int mib, bool after_kill)
{
	int patience_ms = after_kill && mount_with("nr", mib) ? LOCK_PATIENCE_MS : 0;
	const char *mount;

	for (int waited_ms = 0; !(mount = mount_with("free", mib)) && waited_ms < patience_ms;
	     waited_ms += 10)
		usleep(10000);
	return mount;
}

bool host_stderr_is_journal(void)
{
	const char *stream = getenv("JOURNAL_STREAM");
	struct stat found;
	char ours[48];

	if (!stream || fstat(STDERR_FILENO, &found))
		return false;
	snprintf(ours, sizeof(ours), "%lu:%lu", found.st_dev, found.st_ino);
	return strcmp(stream, ours) == 0;
}

#define DESCRIPTORS_AT_ONCE 65536

void host_raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}

	/* Once there are threads, each growth of Linux's table stops its caller for 10 ms or more.
	 */
	int high = fcntl(STDERR_FILENO, F_DUPFD, MIN(limit.rlim_cur, DESCRIPTORS_AT_ONCE) - 1);

	if (high >= 0)
		close(high);
}

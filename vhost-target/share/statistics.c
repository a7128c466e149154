/* SPDX-License-Identifier: BSD-3-Clause */
#include "statistics.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "handles.h"
#include "log.h"

#define DEFAULT_RUN_DIR "/run/pvfs"

static struct share_record unpublished;
struct share_record *record = &unpublished;

static int folder = -1;
static char name[32];

/* Those of servers that were killed. One that is still empty may be about to be locked. */
static void remove_dead_records(void)
{
	int readable = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *listing = readable < 0 ? NULL : fdopendir(readable);

	for (const struct dirent *entry; listing && (entry = readdir(listing));) {
		struct flock holder = { .l_type = F_RDLCK };
		struct stat status;
		int fd = !strstr(entry->d_name, SHARE_RECORD_SUFFIX) ?
				 -1 :
				 openat(folder, entry->d_name,
					O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

		if (fd < 0)
			continue;
		if (!fstat(fd, &status) && status.st_size && !fcntl(fd, F_OFD_GETLK, &holder) &&
		    holder.l_type == F_UNLCK)
			unlinkat(folder, entry->d_name, 0);
		close(fd);
	}
	if (listing)
		closedir(listing);
}

/* The mapping keeps the lock, for as long as either process lives. */
static bool publish(const char *run_dir)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/" SHARE_RECORDS, run_dir);
	mkdir(run_dir, 0755);
	mkdir(path, 0755);
	/* The folder above is pvfsd's, which must not be able to point root elsewhere. */
	folder = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (folder < 0)
		return false;
	remove_dead_records();
	snprintf(name, sizeof(name), "%d" SHARE_RECORD_SUFFIX, getpid());

	int fd = openat(folder, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
	void *mapping = MAP_FAILED;

	if (fd < 0) {
		*name = '\0';
		return false;
	}
	if (!fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK }) &&
	    write(fd, &unpublished, sizeof(unpublished)) == sizeof(unpublished))
		mapping = mmap(NULL, sizeof(*record), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	if (mapping != MAP_FAILED)
		record = mapping;
	return mapping != MAP_FAILED;
}

#define SET_TEXT(member, text) snprintf(record->member, sizeof(record->member), "%s", text)

void statistics_open(void)
{
	mode_t before = umask(022);

	record->version = SHARE_RECORD_VERSION;
	SET_TEXT(vm, options.vm ?: "unnamed");
	SET_TEXT(name, options.name);
	SET_TEXT(path, options.shared_dir);
	SET_TEXT(cache, cache_names[options.cache]);
	SET_TEXT(release, PVFS_VERSION);
	if (!publish(options.run_dir ?: DEFAULT_RUN_DIR)) {
		if (options.run_dir)
			give_up("--run-dir");
		say(LEVEL_INFO, "no metrics: " DEFAULT_RUN_DIR ": %s", strerrordesc_np(errno));
	}
	umask(before);
}

void statistics_close(void)
{
	if (*name)
		unlinkat(folder, name, 0);
}

/* Not a file that is missing, say: only what an operator should hear of. */
static bool is_trouble(int result)
{
	return result == -EIO || result == -ENOSPC || result == -EDQUOT || result == -ENFILE ||
	       result == -ENOMEM || result == -ENOLCK;
}

void count_request(enum share_op op, uint64_t ns, int result)
{
	struct share_counts *counts = &record->ops[op];
	uint64_t us = (ns + 999) / 1000;
	int bucket = us <= 1 ? 0 : 64 - __builtin_clzll(us - 1);

	count(&counts->buckets[bucket < SHARE_BUCKETS ? bucket : SHARE_BUCKETS - 1], 1);
	count(&counts->sum_ns, ns);
	if (result > 0 && (op == SHARE_READ || op == SHARE_WRITE))
		count(&counts->bytes, (uint64_t)result);
	count(&record->errors, is_trouble(result));
	atomic_store_explicit(&record->nodes, nodes_count(), memory_order_relaxed);
	atomic_store_explicit(&record->open_files, handles_count(), memory_order_relaxed);
}

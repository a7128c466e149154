/* SPDX-License-Identifier: BSD-3-Clause */
#include "file.h"

#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/statvfs.h>

#include "channel.h"
#include "linux_disk.h"
#include "pvfs/thread.h"
#include "pvfs/waits.h"
#include "spdk/env.h"
#include "spdk/log.h"
#include "spdk/string.h"
#include "support/fiber.h"

#define SHORTEST_SLICE_NS 100000
#define MIB (UINT64_C(1) << 20)

/* A file system may refuse a write while it shows a little space as free. */
#define NEARLY_NO_BYTES (2 * MIB)

/* A flush has nothing to do while neither is set. */
enum { CHANGED = 1, SYNCING = 2 };

struct file_worker {
	io_stack waiting;
	sem_t wake;
	atomic_bool stopping, was_full;
	pthread_t thread;
	int fd;
	/* A disk's cache can be turned on at any time, so what sysfs has said lasts for a second.
	 */
	_Atomic uint64_t looked_tick;
	atomic_bool has_no_cache;
	atomic_uint unsynced;
	atomic_int sync_error;
	char path[];
};

static bool same_file(const struct stat *a, const struct stat *b)
{
	if (S_ISBLK(a->st_mode) && S_ISBLK(b->st_mode))
		return a->st_rdev == b->st_rdev;
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* SPDK does not tell a bdev's descriptor. Unlike our own, it is not closed on exec. */
static int find_descriptor(const char *path, struct pvfs_error *error)
{
	struct stat wanted, found;
	int theirs = -1, count = 0;

	if (stat(path, &wanted))
		return pvfs_fail(error, -errno, "cannot flush %s: %s", path, spdk_strerror(errno));

	DIR *descriptors = opendir("/proc/self/fd");

	if (!descriptors)
		return pvfs_fail(error, -errno, "cannot read /proc/self/fd: %s",
				 spdk_strerror(errno));

	for (const struct dirent *entry; (entry = readdir(descriptors));) {
		int fd = (int)spdk_strtol(entry->d_name, 10), folder = dirfd(descriptors);

		if (fd >= 0 && folder >= 0 && fstatat(folder, entry->d_name, &found, 0) == 0 &&
		    same_file(&found, &wanted) && fcntl(fd, F_GETFD) == 0) {
			theirs = fd;
			count++;
		}
	}
	closedir(descriptors);
	if (count == 0)
		return pvfs_fail(error, -ESTALE,
				 "cannot flush %s: it is no longer the file that its bdev opened",
				 path);
	return count == 1 ? theirs :
			    pvfs_fail(error, -EBUSY, "%s is in use: more than one bdev has it open",
				      path);
}

/*
 * Locks and opens the file that the bdev has open. `path` may name another by now, and we would
 * flush that. A dup() would not do: Linux reports a lost write only once for each open file.
 */
static int reopen(const char *path, bool read_only, struct pvfs_error *error)
{
	int theirs = find_descriptor(path, error);
	char link[40];

	if (theirs < 0)
		return theirs;
	/*
	 * The lock is on the bdev's open file, which each of its requests in the kernel holds. So a
	 * daemon that was killed keeps the lock until the last of its writes has landed.
	 */
	if (flock(theirs, (read_only ? LOCK_SH : LOCK_EX) | LOCK_NB))
		return pvfs_fail(
			error, -EBUSY,
			"%s is locked: another daemon has it, or a killed one's writes are still under way",
			path);

	snprintf(link, sizeof(link), "/proc/self/fd/%d", theirs);
	int fd = open(link, (read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC);

	if (fd < 0)
		return pvfs_fail(error, -errno, "cannot open %s: %s", path, spdk_strerror(errno));
	return fd;
}

/* Linux reports lost writes once, and the next call succeeds without them. So we keep failing. */
static int sync_file(struct file_worker *worker)
{
	if (!worker->sync_error && fdatasync(worker->fd)) {
		worker->sync_error = -errno;
		SPDK_ERRLOG("flushing %s failed, and so will every later flush: %s\n", worker->path,
			    spdk_strerror(-worker->sync_error));
	}
	return worker->sync_error;
}

static bool must_look_at_cache(const struct file_worker *worker)
{
	return spdk_get_ticks() - worker->looked_tick > spdk_get_ticks_hz();
}

static int sync_changes(struct file_worker *worker)
{
	if (must_look_at_cache(worker)) {
		worker->has_no_cache = linux_disk_has_no_cache(worker->fd);
		worker->looked_tick = spdk_get_ticks();
	}
	worker->unsynced = SYNCING;
	sync_file(worker);
	worker->unsynced &= ~SYNCING;
	return worker->sync_error;
}

void file_worker_note_change(struct file_worker *worker)
{
	if (!(worker->unsynced & CHANGED))
		worker->unsynced |= CHANGED;
}

bool file_worker_flush_at_once(struct file_worker *worker, int *status)
{
	/* Linux then has nothing to send, but it still tells whether the device is gone. */
	if (worker->has_no_cache && !must_look_at_cache(worker))
		*status = sync_file(worker);
	else if (!worker->unsynced)
		*status = worker->sync_error;
	else
		return false;
	return true;
}

static int clear_range(const struct file_worker *worker, const struct pvfs_io *io)
{
	int mode = io->op == PVFS_OP_DISCARD ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE;

	if (fallocate(worker->fd, mode | FALLOC_FL_KEEP_SIZE, (off_t)io->offset, (off_t)io->length))
		return -errno;
	return 0;
}

/* One fdatasync() serves all the flushes of a batch, since it starts after the last arrived. */
static void run_batch(struct file_worker *worker, struct pvfs_io *io)
{
	bool synced = false;

	for (struct pvfs_io *next; io; io = next) {
		bool is_flush = io->op == PVFS_OP_FLUSH;

		next = io->internal.next;
		/* Freeing space can keep a core for milliseconds. */
		pvfs_thread_join_reactors(is_flush);
		if (is_flush) {
			io->internal.status = synced ? worker->sync_error : sync_changes(worker);
			synced = true;
		} else {
			io->internal.status = clear_range(worker, io);
			file_worker_note_change(worker);
		}
		mailbox_post(&io->internal.device.channel->from_file, io);
		pvfs_short_calls -= is_flush;
	}
}

/*
 * One fdatasync() sleeps and wakes several times, on a core that a poller keeps busy. Since
 * Linux 6.12, a thread with a shorter slice may preempt as it wakes. It needs no privilege, gives
 * no larger share, and older kernels ignore it.
 */
static void ask_for_short_slices(void)
{
	struct sched_attr attributes;

	if (sched_getattr(0, &attributes, sizeof(attributes), 0) == 0 &&
	    attributes.sched_policy == SCHED_OTHER) {
		attributes.sched_runtime = SHORTEST_SLICE_NS;
		sched_setattr(0, &attributes, 0);
	}
}

static void *work(void *argument)
{
	struct file_worker *worker = argument;

	ask_for_short_slices();
	while (!worker->stopping) {
		sem_wait(&worker->wake);
		run_batch(worker, io_stack_take(&worker->waiting));
	}
	return NULL;
}

void file_worker_submit(struct file_worker *worker, struct pvfs_io *io)
{
	pvfs_short_calls += io->op == PVFS_OP_FLUSH;
	pvfs_waits.on_threads++;
	pvfs_waits.steps++;
	if (io_stack_push(&worker->waiting, io))
		sem_post(&worker->wake);
}

struct file_worker *file_worker_start(const char *path, bool read_only, struct pvfs_error *error)
{
	int fd = reopen(path, read_only, error);

	if (fd < 0)
		return NULL;

	struct file_worker *worker = calloc(1, sizeof(*worker) + strlen(path) + 1);
	int rc = -ENOMEM;

	if (worker) {
		worker->fd = fd;
		/* An earlier daemon may have left writes in the drive's cache. */
		worker->unsynced = CHANGED;
		memcpy(worker->path, path, strlen(path) + 1);
		sem_init(&worker->wake, 0, 0);
		rc = pvfs_thread_start(&worker->thread, "pvfs-file", work, worker);
	}
	if (rc) {
		pvfs_fail(error, rc, "cannot start a thread for %s: %s", path, spdk_strerror(-rc));
		free(worker);
		close(fd);
		return NULL;
	}
	return worker;
}

bool file_worker_is_regular(const struct file_worker *worker)
{
	struct stat status;

	return fstat(worker->fd, &status) || S_ISREG(status.st_mode);
}

static uint64_t free_bytes(const struct file_worker *worker)
{
	struct statvfs system;

	return fstatvfs(worker->fd, &system) ? UINT64_MAX : system.f_bavail * system.f_frsize;
}

struct allocation {
	const struct file_worker *worker;
	struct pvfs_error *error;
};

static int allocate(void *argument)
{
	const struct allocation *allocation = argument;
	const struct file_worker *worker = allocation->worker;
	struct stat status;

	if (fstat(worker->fd, &status) || !S_ISREG(status.st_mode) ||
	    status.st_blocks * 512 >= status.st_size)
		return 0;

	uint64_t missing = (uint64_t)(status.st_size - status.st_blocks * 512);
	uint64_t free = free_bytes(worker);

	/* Finding out by trying would leave the file system full. */
	if (missing > free)
		return pvfs_fail(
			allocation->error, -ENOSPC,
			"%s is sparse: it lacks %lu MiB, and its file system has %lu MiB free",
			worker->path, missing / MIB, free / MIB);
	if (fallocate(worker->fd, FALLOC_FL_KEEP_SIZE, 0, status.st_size))
		return pvfs_fail(allocation->error, -errno,
				 "%s is sparse, and cannot be allocated: %s", worker->path,
				 spdk_strerror(errno));
	return 0;
}

int file_worker_allocate(struct file_worker *worker, struct pvfs_error *error)
{
	pvfs_fail(error, -EAGAIN, "cannot start a thread for %s", worker->path);
	return fiber_offload(allocate, &(struct allocation){ worker, error }) ? error->code : 0;
}

bool file_worker_look_if_full(struct file_worker *worker)
{
	bool is_full = file_worker_is_regular(worker) && free_bytes(worker) < NEARLY_NO_BYTES;

	if (!atomic_exchange(&worker->was_full, is_full) && is_full)
		SPDK_ERRLOG("writes to %s fail because its file system is full\n", worker->path);
	return is_full;
}

bool file_worker_is_full(struct file_worker *worker)
{
	return worker->was_full && file_worker_look_if_full(worker);
}

uint64_t file_worker_disk_sequence(const struct file_worker *worker)
{
	return linux_disk_sequence(worker->fd);
}

void file_worker_stop(struct file_worker *worker)
{
	worker->stopping = true;
	sem_post(&worker->wake);
	pthread_join(worker->thread, NULL);
	close(worker->fd);
	free(worker);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "ram_file.h"

#include <linux/kcmp.h>
#include <sys/syscall.h>

#include "iommu.h"
#include "pvfs/thread.h"
#include "reactor.h"
#include "spdk/log.h"

/*
 * SPDK and vfio each hold a lock while they map a piece, which a reactor needs to attach a drive or
 * to grow its heap. vfio takes 65,535 pieces by default, which at this size is 4 TiB.
 */
#define PIECE_BYTES ((size_t)64 << 20)
#define PAUSE_BETWEEN_PIECES_MS 1

#define DRAIN_POLL_MS 10
#define WATCH_EVERY_MS 1000

/* Each new attempt at a file waits twice as long as the last, so that no guest can keep us busy. */
#define MAX_RETRY_LOG2_S 6

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER, has_dropped = PTHREAD_COND_INITIALIZER;
static TAILQ_HEAD(, ram_file) files = TAILQ_HEAD_INITIALIZER(files);
static bool woken, stopping;
static pthread_t thread;
static void (*on_change)(void);

static struct timespec time_in(long milliseconds)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);

	long nanoseconds = now.tv_nsec + milliseconds * 1000000;

	return (struct timespec){ now.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000 };
}

static void set_dma(struct ram_file *file, enum pvfs_dma dma)
{
	if (atomic_exchange(&file->dma, dma) != dma)
		on_change();
}

static bool is_allocated(const struct ram_file *file)
{
	struct stat now;

	return fstat(file->fd, &now) == 0 && (size_t)now.st_blocks * 512 >= file->size;
}

/* The size of the piece that holds that byte. Pieces begin at multiples of their full size. */
static size_t piece_around(const struct ram_file *file, size_t offset, size_t *start)
{
	size_t full = spdk_max(PIECE_BYTES, file->page_size);
	size_t whole_units = file->size / IOMMU_UNIT * IOMMU_UNIT;

	*start = offset < whole_units ? offset / full * full : whole_units;
	return offset < whole_units ? spdk_min(full, whole_units - *start) : file->size - *start;
}

static enum pvfs_dma obstacle(const struct ram_file *file)
{
	if (!iommu_is_usable())
		return PVFS_DMA_NO_IOMMU;
	if (!tripwire_is_usable())
		return PVFS_DMA_NO_USERFAULTFD;
	if (file->on_disk)
		return PVFS_DMA_ON_DISK;
	return is_allocated(file) ? PVFS_DMA_NONE : PVFS_DMA_UNALLOCATED;
}

static void try_pinning(struct ram_file *file)
{
	enum pvfs_dma why_not = obstacle(file);
	time_t now = time_in(0).tv_sec;

	if (why_not || file->dma != PVFS_DMA_REFUSED)
		set_dma(file, why_not ?: PVFS_DMA_PINNING);
	if (why_not || now < file->next_attempt)
		return;
	file->attempts = spdk_min(file->attempts + 1, MAX_RETRY_LOG2_S);
	file->next_attempt = now + (1 << file->attempts);
	if (tripwire_open(&file->wire, file->fd, file->size, file->page_size))
		file->stage = RAM_FILE_PINNING;
	else
		set_dma(file, PVFS_DMA_REFUSED);
}

/* Armed first: a page that is still in the tripwire later on is then the one that was pinned. */
static void pin_piece(struct ram_file *file)
{
	size_t start, size = piece_around(file, file->pinned, &start);

	if (!tripwire_arm(&file->wire, start, size) || !iommu_map(file->wire.start + start, size)) {
		set_dma(file, is_allocated(file) ? PVFS_DMA_REFUSED : PVFS_DMA_UNALLOCATED);
		file->stage = RAM_FILE_UNPINNING;
		return;
	}
	file->pinned += size;
	if (file->pinned == file->size) {
		file->stage = RAM_FILE_PINNED;
		set_dma(file, PVFS_DMA_DIRECT);
	}
}

static void do_nothing(void *unused)
{
}

static void begin_draining(struct ram_file *file)
{
	set_dma(file, is_allocated(file) ? PVFS_DMA_PINNING : PVFS_DMA_UNALLOCATED);
	/* After this, each reactor has counted every request for which it saw the old value. */
	for (unsigned int i = 0; i < reactor_count(); i++)
		reactor_call(reactor_at(i), do_nothing, NULL);
	file->stage = RAM_FILE_DRAINING;
}

static bool is_drained(const struct ram_file *file)
{
	for (unsigned int i = 0; i < reactor_count(); i++) {
		if (file->reactors[i].requests)
			return false;
	}
	return true;
}

static void unpin_piece(struct ram_file *file)
{
	if (file->pinned == 0) {
		tripwire_close(&file->wire, file->stuck);
		file->stage = RAM_FILE_UNPINNED;
		return;
	}

	size_t size = piece_around(file, file->pinned - 1, &file->pinned);

	if (!iommu_unmap(file->wire.start + file->pinned, size)) {
		SPDK_ERRLOG("%zu KiB of a guest's RAM stay pinned: SPDK did not unmap them\n",
			    size >> 10);
		file->stuck = true;
	}
	tripwire_disarm(&file->wire, file->pinned, size);
}

/* Returns how soon the file wants its next step. */
static long take_step(struct ram_file *file, bool wanted)
{
	switch (file->stage) {
	case RAM_FILE_UNPINNED:
		try_pinning(file);
		break;
	case RAM_FILE_PINNING:
		if (wanted)
			pin_piece(file);
		else
			file->stage = RAM_FILE_UNPINNING;
		break;
	case RAM_FILE_PINNED:
		if (!wanted || file->wire.tripped || !is_allocated(file))
			begin_draining(file);
		break;
	case RAM_FILE_DRAINING:
		if (!is_drained(file))
			return DRAIN_POLL_MS;
		file->stage = RAM_FILE_UNPINNING;
		break;
	case RAM_FILE_UNPINNING:
		/* With no pause: the volume's next client, or our own exit, may be waiting. */
		unpin_piece(file);
		return 0;
	}

	bool settled = file->stage == RAM_FILE_UNPINNED || file->stage == RAM_FILE_PINNED;

	return settled && wanted ? WATCH_EVERY_MS : PAUSE_BETWEEN_PIECES_MS;
}

/* With the lock, which it drops for each step. Only this thread takes files off the list. */
static long take_steps(void)
{
	long pause_ms = WATCH_EVERY_MS;

	for (struct ram_file *file = TAILQ_FIRST(&files), *next; file; file = next) {
		bool wanted = file->users > 0;

		if (!wanted && file->stage == RAM_FILE_UNPINNED) {
			next = TAILQ_NEXT(file, link);
			TAILQ_REMOVE(&files, file, link);
			file->dropped = true;
			pthread_cond_broadcast(&has_dropped);
			continue;
		}
		pthread_mutex_unlock(&lock);
		long soon_ms = take_step(file, wanted);

		pthread_mutex_lock(&lock);
		pause_ms = spdk_min(pause_ms, soon_ms);
		next = TAILQ_NEXT(file, link);
	}
	return pause_ms;
}

static void *run_thread(void *unused)
{
	pthread_mutex_lock(&lock);
	while (!stopping) {
		woken = false;

		struct timespec until = time_in(take_steps());

		if (!woken && TAILQ_EMPTY(&files))
			pthread_cond_wait(&has_work, &lock);
		else if (!woken)
			pthread_cond_clockwait(&has_work, &lock, CLOCK_MONOTONIC, &until);
	}
	pthread_mutex_unlock(&lock);
	return NULL;
}

static void wake_thread(void)
{
	woken = true;
	pthread_cond_signal(&has_work);
}

int ram_files_start(void (*changed)(void))
{
	iommu_init();

	int rc = pvfs_thread_start(&thread, "pvfs-pin", run_thread, NULL);

	on_change = rc ? NULL : changed;
	return rc;
}

void ram_files_stop(void)
{
	if (!on_change)
		return;
	pthread_mutex_lock(&lock);
	stopping = true;
	wake_thread();
	pthread_mutex_unlock(&lock);
	pthread_join(thread, NULL);
}

/* Not by the inode's number alone: those wrap around, so a client could make one to match. */
static bool is_same_file(const struct ram_file *file, int fd, const struct stat *found)
{
	return found->st_ino == file->inode &&
	       SPDK_ALIGN_CEIL((size_t)found->st_size, file->page_size) == file->size &&
	       syscall(SYS_kcmp, getpid(), getpid(), KCMP_FILE, file->fd, fd) == 0;
}

static struct ram_file *add_file(int fd, const struct stat *found, size_t page_size, bool on_disk)
{
	size_t size = sizeof(struct ram_file) + (size_t)reactor_count() * SPDK_CACHE_LINE_SIZE;
	struct ram_file *file = aligned_alloc(_Alignof(struct ram_file), size);
	int own = file ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;

	if (own < 0) {
		free(file);
		return NULL;
	}
	memset(file, 0, size);
	file->dma = PVFS_DMA_PINNING;
	file->fd = own;
	file->device = found->st_dev;
	file->inode = found->st_ino;
	file->size = SPDK_ALIGN_CEIL((size_t)found->st_size, page_size);
	file->page_size = page_size;
	file->on_disk = on_disk;
	TAILQ_INSERT_TAIL(&files, file, link);
	wake_thread();
	return file;
}

struct ram_file *ram_file_get(int fd, const struct stat *found, size_t page_size, bool on_disk)
{
	struct ram_file *file;

	pthread_mutex_lock(&lock);
	TAILQ_FOREACH(file, &files, link) {
		if (file->users && is_same_file(file, fd, found))
			break;
	}
	if (!file)
		file = add_file(fd, found, page_size, on_disk);
	if (file)
		file->users++;
	pthread_mutex_unlock(&lock);
	return file;
}

void ram_file_put(struct ram_file *file)
{
	pthread_mutex_lock(&lock);
	bool last = --file->users == 0;

	if (last)
		wake_thread();
	while (last && !file->dropped)
		pthread_cond_wait(&has_dropped, &lock);
	pthread_mutex_unlock(&lock);
	if (last) {
		close(file->fd);
		free(file);
	}
}

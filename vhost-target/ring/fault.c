/* SPDX-License-Identifier: BSD-3-Clause */
#include "fault.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <sys/vfs.h>

struct fault_guard {
	void *mapping;
	size_t size;
	atomic_bool *lost;
	fault_mender *mend; /* or NULL */
	void *context;
	LIST_ENTRY(fault_guard) link;
};

/* The handler may take this: the fault comes from an access, and no holder makes one. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, fault_guard) guards;
static struct sigaction previous;

static bool replace_mapping(const struct fault_guard *guard)
{
	/* First, so that no thread reads the zeros and then finds the flag clear. */
	*guard->lost = true;
	return mmap(guard->mapping, guard->size, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED;
}

static bool resolve_fault(void *address)
{
	const struct fault_guard *guard;
	bool resolved = false;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(guard, &guards, link) {
		if ((uintptr_t)address - (uintptr_t)guard->mapping >= guard->size)
			continue;
		resolved = (guard->mend && guard->mend(guard->context, address)) ||
			   replace_mapping(guard);
		break;
	}
	pthread_mutex_unlock(&lock);
	return resolved;
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
	if (info->si_code > 0 && resolve_fault(info->si_addr))
		return;
	/* SPDK has a handler, for drives that are pulled out. */
	if (previous.sa_flags & SA_SIGINFO) {
		previous.sa_sigaction(number, info, context);
	} else {
		sigaction(SIGBUS, &previous, NULL);
		raise(SIGBUS);
	}
}

static void install_handler(void)
{
	const struct sigaction ours = { .sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO };

	sigaction(SIGBUS, &ours, &previous);
}

struct fault_guard *fault_guard_add(void *mapping, size_t size, atomic_bool *lost)
{
	return fault_guard_add_mending(mapping, size, lost, NULL, NULL);
}

struct fault_guard *fault_guard_add_mending(void *mapping, size_t size, atomic_bool *lost,
					    fault_mender *mend, void *context)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct fault_guard *guard = malloc(sizeof(*guard));

	if (!guard)
		return NULL;
	*guard = (struct fault_guard){
		.mapping = mapping, .size = size, .lost = lost, .mend = mend, .context = context
	};
	pthread_once(&once, install_handler);

	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&guards, guard, link);
	pthread_mutex_unlock(&lock);
	return guard;
}

void fault_guard_remove(struct fault_guard *guard)
{
	pthread_mutex_lock(&lock);
	LIST_REMOVE(guard, link);
	pthread_mutex_unlock(&lock);
	free(guard);
}

bool fault_is_impossible(int fd, uint64_t size)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct statfs file_system;
	struct stat file;

	return seals >= 0 && (seals & F_SEAL_SHRINK) && fstat(fd, &file) == 0 &&
	       (uint64_t)file.st_size >= size && fstatfs(fd, &file_system) == 0 &&
	       file_system.f_type == TMPFS_MAGIC;
}

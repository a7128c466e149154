/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * For LD_PRELOAD. While the file that PVFS_LONG_NAPS names exists, only a wake-up ends a reactor's
 * sleep. Otherwise its timers would hide one that was lost.
 */
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int epoll_pwait2(int fd, struct epoll_event *events, int count, const struct timespec *longest,
		 const sigset_t *signals)
{
	typeof(&epoll_pwait2) real = (typeof(&epoll_pwait2))dlsym(RTLD_NEXT, "epoll_pwait2");
	const char *file = getenv("PVFS_LONG_NAPS");
	int found;

	do
		found = real(fd, events, count, longest, signals);
	while (found == 0 && file && access(file, F_OK) == 0);
	return found;
}

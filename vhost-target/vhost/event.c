/* SPDX-License-Identifier: BSD-3-Clause */
#include "event.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define SIGNALS_PER_REAP 64

const char *vhost_event_fd_folder = "/proc/self/fd";

bool vhost_event_is_eventfd(int fd)
{
	char path[32], target[32] = "";

	snprintf(path, sizeof(path), "%s/%d", vhost_event_fd_folder, fd);
	return readlink(path, target, sizeof(target) - 1) > 0 &&
	       strcmp(target, "anon_inode:[eventfd]") == 0;
}

uint64_t vhost_event_drain(int fd)
{
	uint64_t count;
	struct iovec iov = { &count, sizeof(count) };

	return preadv2(fd, &iov, 1, -1, RWF_NOWAIT) == sizeof(count) ? count : 0;
}

int vhost_signaller_init(struct vhost_signaller *signaller)
{
	signaller->context = 0;
	signaller->null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
	if (signaller->null_fd < 0)
		return -errno;

	if (syscall(SYS_io_setup, SIGNALS_PER_REAP, &signaller->context)) {
		int error = errno;

		close(signaller->null_fd);
		return -error;
	}
	return 0;
}

void vhost_signaller_destroy(struct vhost_signaller *signaller)
{
	syscall(SYS_io_destroy, signaller->context);
	close(signaller->null_fd);
}

/*
 * Writes to an eventfd have no RWF_NOWAIT. The kernel's own way of signalling one never waits, and
 * AIO offers it: an empty read of /dev/null completes within the call, and signals its `resfd`.
 */
bool vhost_signal(struct vhost_signaller *signaller, int fd)
{
	struct iocb read = {
		.aio_lio_opcode = IOCB_CMD_PREAD,
		.aio_fildes = (uint32_t)signaller->null_fd,
		.aio_flags = IOCB_FLAG_RESFD,
		.aio_resfd = (uint32_t)fd,
	};
	struct iocb *list = &read;

	while (syscall(SYS_io_submit, signaller->context, 1, &list) != 1) {
		struct io_event unwanted[SIGNALS_PER_REAP];
		struct timespec at_once = { 0 };

		if (errno != EAGAIN || syscall(SYS_io_getevents, signaller->context, 0,
					       SIGNALS_PER_REAP, unwanted, &at_once) <= 0)
			return false;
	}
	return true;
}

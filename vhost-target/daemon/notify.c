/* SPDX-License-Identifier: BSD-3-Clause */
#include "notify.h"

#include "pvfs/volume.h"
#include "spdk/log.h"
#include "spdk/string.h"
#include "spdk/thread.h"

#define LOOK_EVERY_US 2000
/* A hung drive must not keep the other drives' VMs from starting. */
#define PATIENCE_US 45000000

static struct sockaddr_un manager = { .sun_family = AF_UNIX };
static socklen_t manager_size;
static struct spdk_poller *poller;

/* The protocol of sd_notify(3). */
static void send_ready(void)
{
	static const char ready[] = "READY=1";
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 ||
	    sendto(fd, ready, strlen(ready), 0, (struct sockaddr *)&manager, manager_size) < 0)
		SPDK_WARNLOG("cannot write to NOTIFY_SOCKET: %s\n", spdk_strerror(errno));
	if (fd >= 0)
		close(fd);
}

static int look(void *unused)
{
	static unsigned int looks;

	if (pvfs_is_restoring() && ++looks < PATIENCE_US / LOOK_EVERY_US)
		return SPDK_POLLER_IDLE;
	send_ready();
	notify_stop();
	return SPDK_POLLER_BUSY;
}

void notify_when_ready(void)
{
	const char *path = getenv("NOTIFY_SOCKET");
	size_t length = path ? strlen(path) : 0;

	if (length == 0 || length >= sizeof(manager.sun_path))
		return;
	memcpy(manager.sun_path, path, length + 1);
	if (*path == '@')
		manager.sun_path[0] = '\0';
	manager_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
	poller = SPDK_POLLER_REGISTER(look, NULL, LOOK_EVERY_US);
}

void notify_stop(void)
{
	spdk_poller_unregister(&poller);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "writers.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "identity.h"

static bool reopen(struct node *node, bool readable)
{
	/* Without O_NONBLOCK, this would wait for the holder of a write lease. */
	int fd = open(fd_path(node->fd).text,
		      (readable ? O_RDONLY | O_NONBLOCK : O_PATH) | O_CLOEXEC);

	if (fd < 0)
		return false;

	bool is_replaced = dup3(fd, node->fd, O_CLOEXEC) >= 0;

	close(fd);
	if (is_replaced)
		node->is_readable = readable;
	return is_replaced;
}

static int try_lease(struct node *node)
{
	if (fcntl(node->fd, F_SETLEASE, F_RDLCK))
		return -errno;
	if (fcntl(node->fd, F_SETLEASE, F_UNLCK) == 0 || errno != EACCES)
		return 0;
	/* The file has a new owner, so only closing it ends the lease. */
	reopen(node, false);
	return -EAGAIN;
}

bool writers_are_absent(struct node *node)
{
	struct statx status;

	if (!node->is_readable && !reopen(node, true))
		return false;

	int rc = try_lease(node);

	/* Only the owner may, since we do without CAP_LEASE. */
	if (rc == -EACCES && node_status(node, &status) == 0) {
		identity_enter_host_user(status.stx_uid);
		rc = try_lease(node);
		identity_leave();
	}
	return rc == 0;
}

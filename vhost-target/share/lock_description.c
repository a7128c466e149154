/* SPDX-License-Identifier: BSD-3-Clause */
#include "lock_description.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

int lock_description_open(struct lock_description *description, const struct handle *handle)
{
	int flags = (handle->flags & O_APPEND) | O_CLOEXEC, access = handle->flags & O_ACCMODE;
	struct fd_path path = fd_path(handle->fd);

	/*
	 * The host cannot execute a file that is open for writing, so a reader gets no more than it
	 * has. A writer also gets to read, since its locks could not move to another description.
	 */
	*description = (struct lock_description){
		.fd = open(path.text, (access == O_RDONLY ? O_RDONLY : O_RDWR) | flags),
		.is_writable = access != O_RDONLY,
	};
	if (description->fd < 0 && access == O_WRONLY)
		description->fd = open(path.text, access | flags);
	if (description->fd >= 0)
		return 0;

	/* Without privileges, only its maker's descriptor can write to a file of mode 0444. */
	if (atomic_exchange(&handle->node->has_lent_description, true))
		return -ENOLCK;
	description->lender = handle->node;
	description->fd = dup(handle->fd);
	if (description->fd >= 0)
		return 0;
	lock_description_close(description);
	return -ENOLCK;
}

void lock_description_close(struct lock_description *description)
{
	if (description->lender) {
		fcntl(description->fd, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
		description->lender->has_lent_description = false;
	}
	if (description->fd >= 0)
		close(description->fd);
	*description = (struct lock_description){ .fd = -1 };
}

/* SPDX-License-Identifier: BSD-3-Clause */
/* Live migration: the bitmap of pages that we write, and when a guest comes and goes. */
#include <sys/mman.h>

#include "fault.h"
#include "session.h"

/* A bit for each page of 46-bit addresses. */
#define MAX_BITMAP_BYTES (UINT64_C(1) << 31)

const char *session_watch_memory(struct vhost_session *session, const struct vhost_dirty_log *shape,
				 int fd)
{
	if (shape->offset != 0 || shape->size > MAX_BITMAP_BYTES ||
	    !fault_is_impossible(fd, shape->size))
		return "the bitmap must be the start of a sealed memfd, of up to 2 GiB";

	void *bitmap = mmap(NULL, shape->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (bitmap == MAP_FAILED)
		return "the bitmap cannot be mapped";
	session_unwatch_memory(session);
	session->memory.dirty = bitmap;
	session->memory.dirty_bytes = shape->size;
	return NULL;
}

void session_unwatch_memory(struct vhost_session *session)
{
	if (session->memory.dirty)
		munmap(session->memory.dirty, session->memory.dirty_bytes);
	session->memory.dirty = NULL;
}

bool session_welcome_guest(struct vhost_session *session)
{
	const struct vhost_device *device = session->device;

	if ((session->features & VHOST_F_LOG_ALL) && !session->memory.dirty)
		return false;
	if (device->migrates && !session->has_guest) {
		device->ops->guest_arrives(device->context,
					   inflight_file_has_served(&session->inflight));
		session->has_guest = true;
	}
	return true;
}

/* Rings also stop for a pause or a reset. Only the last step of a migration has logging on. */
void session_notice_departure(struct vhost_session *session)
{
	if (!(session->features & VHOST_F_LOG_ALL))
		return;
	for (unsigned int i = 0; i < VHOST_MAX_QUEUES; i++) {
		if (session->queues[i].started)
			return;
	}
	session_dismiss_guest(session);
}

/* QEMU frees its bitmap when the rings stop, and sends a new one if they start again. */
void session_dismiss_guest(struct vhost_session *session)
{
	session_unwatch_memory(session);
	if (session->has_guest)
		session->device->ops->guest_leaves(session->device->context);
	session->has_guest = false;
}

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Live migration: the bitmap of pages that we write, and when a guest comes and goes.
 *
 * If a server dies, QEMU drops the bits that it has not yet read, and goes on migrating. So:
 *
 * - The next server marks all of the RAM, which is then sent again.
 * - If none comes in time, the guest arrives with stale pages and without its requests in flight.
 *   The server there sees that by the *busy mark*, which is in each ring from its first request
 *   until the front end stops it. It is the high byte of the used ring's flags, of which drivers
 *   test only the lowest bit. `avail_event` would not do: SeaBIOS keeps other data there.
 *
 * While a server is away, QEMU also migrates or saves the guest of a device that cannot migrate.
 * Its rings then name requests that are long over, so they are not served.
 */
#include <sys/mman.h>

#include "fault.h"
#include "session.h"

/* A bit for each page of 46-bit addresses. */
#define MAX_BITMAP_BYTES (UINT64_C(1) << 31)

#define BUSY_MARK 0x70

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

uint8_t *session_busy_mark(const struct vhost_session *session, const struct session_queue *queue)
{
	uint8_t *flags =
		guest_memory_from_user(&session->memory, queue->layout.used, sizeof(uint16_t));

	return flags && session->inflight.mapping && queue->layout.size ? flags + 1 : NULL;
}

static void set_mark(const struct guest_memory *memory, uint8_t *mark, uint8_t value)
{
	if (!mark)
		return;
	__atomic_store_n(mark, value, __ATOMIC_RELAXED);
	if (guest_memory_is_watched(memory))
		guest_memory_mark(memory, mark, sizeof(*mark));
}

void vhost_queue_mark_busy(const struct vhost_queue *queue)
{
	set_mark(queue->ring.memory, queue->busy_mark, BUSY_MARK);
}

static enum vhost_arrival how_guest_arrives(const struct vhost_session *session)
{
	if (inflight_file_has_served(&session->inflight))
		return VHOST_GUEST_RETURNING;
	for (unsigned int i = 0; i < VHOST_MAX_QUEUES; i++) {
		const struct session_queue *queue = &session->queues[i];
		const uint8_t *mark = queue->started ? session_busy_mark(session, queue) : NULL;

		if (mark && __atomic_load_n(mark, __ATOMIC_RELAXED) == BUSY_MARK)
			return VHOST_GUEST_STALE;
	}
	return VHOST_GUEST_NEW;
}

bool session_welcome_guest(struct vhost_session *session)
{
	const struct vhost_device *device = session->device;
	const struct guest_memory *memory = &session->memory;

	if ((session->features & VHOST_F_LOG_ALL) && !memory->dirty)
		return false;
	if (session->has_guest)
		return true;

	enum vhost_arrival how = how_guest_arrives(session);

	if (!device->migrates) {
		if (how == VHOST_GUEST_STALE)
			device->ops->log(
				device->context,
				"its VM was saved or moved while pvfsd was down, and has lost track of its requests: reset the VM");
		return how != VHOST_GUEST_STALE;
	}
	if (how == VHOST_GUEST_RETURNING && memory->dirty) {
		for (unsigned int i = 0; i < memory->count; i++)
			guest_memory_mark(memory, memory->regions[i].host, memory->regions[i].size);
	}
	device->ops->guest_arrives(device->context, how);
	session->has_guest = true;
	return true;
}

void session_hand_back_ring(struct vhost_session *session, const struct session_queue *queue)
{
	const struct vhost_device *device = session->device;
	bool was_served = device->migrates ? session->has_guest :
					     inflight_file_has_served(&session->inflight);

	if (!was_served || !queue->started)
		return;

	bool is_fenced = device->migrates && device->ops->guest_is_fenced(device->context);

	set_mark(&session->memory, session_busy_mark(session, queue), is_fenced ? BUSY_MARK : 0);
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

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Live migration: the bitmap of pages that we write, and when a guest comes and goes.
 *
 * If a server dies, QEMU drops the bits that it has not yet read, and goes on migrating. So:
 *
 * - The next server marks all of the RAM, which is then sent again.
 * - If none comes in time, the guest arrives with stale pages and without its requests in flight.
 *   The server there sees that by the *busy mark*, which is in each ring from its first request
 *   until the front end stops it.
 *
 * While a server is away, QEMU also migrates or saves the guest of a device that cannot migrate.
 * Its rings then name requests that are long over, so they are not served.
 *
 * A guest whose rings are stopped can lose its disk, and move, with no server there to see it. So a
 * stopped ring's mark names the host that has the disk, and the next server checks that.
 *
 * A mark is the upper 15 bits of the used ring's flags, of which drivers test only the lowest bit.
 * `avail_event` would not do: SeaBIOS keeps other data there.
 */
#include <sys/mman.h>

#include "fault.h"
#include "session.h"

/* A bit for each page of 46-bit addresses. */
#define MAX_BITMAP_BYTES (UINT64_C(1) << 31)

/* docs/formats.md describes them. */
#define BUSY_MARK 0x7000
#define HOST_MARK 0x8000 /* with a host's tag in the 14 bits below */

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

uint16_t *session_ring_mark(const struct vhost_session *session, const struct session_queue *queue)
{
	void *flags =
		guest_memory_from_user(&session->memory, queue->layout.used, sizeof(uint16_t));
	bool is_aligned = (uintptr_t)flags % sizeof(uint16_t) == 0;

	return is_aligned && session->inflight.mapping && queue->layout.size ? flags : NULL;
}

/* For the ring's owner. */
static void set_mark(const struct guest_memory *memory, uint16_t *flags, uint16_t mark)
{
	if (!flags)
		return;
	mark |= __atomic_load_n(flags, __ATOMIC_RELAXED) & VRING_USED_F_NO_NOTIFY;
	__atomic_store_n(flags, mark, __ATOMIC_RELAXED);
	if (guest_memory_is_watched(memory))
		guest_memory_mark(memory, flags, sizeof(*flags));
}

void vhost_queue_mark_busy(const struct vhost_queue *queue)
{
	set_mark(queue->ring.memory, queue->mark, BUSY_MARK);
}

static struct vhost_arrival read_arrival(const struct vhost_session *session)
{
	struct vhost_arrival arrival = { .how = VHOST_GUEST_NEW };

	if (inflight_file_has_served(&session->inflight))
		return (struct vhost_arrival){ .how = VHOST_GUEST_RETURNING };
	for (unsigned int i = 0; i < VHOST_MAX_QUEUES; i++) {
		const struct session_queue *queue = &session->queues[i];
		const uint16_t *flags = queue->started ? session_ring_mark(session, queue) : NULL;
		uint16_t mark = flags ? __atomic_load_n(flags, __ATOMIC_RELAXED) : 0;

		if ((mark & ~VRING_USED_F_NO_NOTIFY) == BUSY_MARK)
			return (struct vhost_arrival){ .how = VHOST_GUEST_STALE };
		if (mark & HOST_MARK)
			arrival.from = mark >> 1 & VHOST_MAX_HOST_TAG;
	}
	return arrival;
}

static uint16_t mark_for(struct vhost_arrival arrival)
{
	if (arrival.how == VHOST_GUEST_STALE)
		return BUSY_MARK;
	return arrival.from ? HOST_MARK | arrival.from << 1 : 0;
}

bool session_welcome_guest(struct vhost_session *session)
{
	const struct vhost_device *device = session->device;
	const struct guest_memory *memory = &session->memory;

	if ((session->features & VHOST_F_LOG_ALL) && !memory->dirty)
		return false;
	if (session->has_guest || !device->ops->guest_arrives)
		return true;

	struct vhost_arrival arrival = read_arrival(session);

	if (arrival.how == VHOST_GUEST_RETURNING && memory->dirty) {
		for (unsigned int i = 0; i < memory->count; i++)
			guest_memory_mark(memory, memory->regions[i].host, memory->regions[i].size);
	}
	session->has_guest = device->ops->guest_arrives(device->context, arrival);
	return session->has_guest;
}

void session_hand_back_ring(struct vhost_session *session, const struct session_queue *queue)
{
	const struct vhost_device *device = session->device;

	if (session->has_guest && queue->started)
		set_mark(&session->memory, session_ring_mark(session, queue),
			 mark_for(device->ops->next_arrival(device->context)));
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

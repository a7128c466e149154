/* SPDX-License-Identifier: BSD-3-Clause */
#include "session.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "event.h"

static void init_queue(struct session_queue *queue, unsigned int index, int call_fd, int error_fd)
{
	*queue = (struct session_queue){
		.queue = { .index = index,
			   .kick_fd = -1,
			   .call_fd = call_fd,
			   .error_fd = error_fd },
	};
}

struct vhost_session *session_create(const struct vhost_device *device)
{
	struct vhost_session *session = calloc(1, sizeof(*session));

	if (!session)
		return NULL;
	session->device = device;
	session->backend_fd = -1;
	for (unsigned int i = 0; i < VHOST_MAX_QUEUES; i++)
		init_queue(&session->queues[i], i, -1, -1);
	return session;
}

void session_destroy(struct vhost_session *session)
{
	session_reset_queues(session);
	session_dismiss_guest(session);
	for (unsigned int i = 0; i < VHOST_MAX_QUEUES; i++) {
		session_set_fd(&session->queues[i].queue.call_fd, -1);
		session_set_fd(&session->queues[i].queue.error_fd, -1);
	}
	session_remove_all_regions(session);
	session_set_fd(&session->backend_fd, -1);
	free(session);
}

void session_pause(struct vhost_session *session, struct session_queue *queue)
{
	if (!queue->running)
		return;
	session->device->ops->stop_queue(session->device->context, &queue->queue);
	queue->running = false;
}

void session_pause_all(struct vhost_session *session)
{
	for (unsigned int i = 0; i < VHOST_MAX_QUEUES; i++)
		session_pause(session, &session->queues[i]);
}

static const char *attach(const struct vhost_session *session, struct session_queue *queue)
{
	struct inflight_log *log = NULL;

	if (session->inflight.mapping) {
		log = inflight_file_log(&session->inflight, queue->queue.index, queue->layout.size);
		if (!log)
			return "the in-flight log has no room for it";
	}
	queue->layout.event_indices = session->features & RING_F_EVENT_INDICES;
	return ring_attach(&queue->queue.ring, &session->memory, &queue->layout, log);
}

/*
 * A ring runs once it has its kick descriptor, without waiting for a first kick: a guest that we
 * have told not to kick would never send one.
 */
static void resume(struct vhost_session *session, struct session_queue *queue)
{
	const struct vhost_device *device = session->device;
	bool enabled = queue->enabled || !(session->features & VHOST_F_PROTOCOL_FEATURES);

	if (queue->running || !queue->started || !enabled || queue->queue.ring.fault ||
	    !session_welcome_guest(session))
		return;

	const char *why = attach(session, queue);

	if (!why) {
		queue->queue.features = session->features;
		queue->queue.mark = session_ring_mark(session, queue);
		int rc = device->ops->start_queue(device->context, &queue->queue);

		why = rc ? strerrordesc_np(-rc) : NULL;
	}
	/* Not fatal: while regions are swapped one by one, a ring may be briefly out of reach. */
	if (why && !queue->complained)
		device->ops->log(device->context, "queue %u cannot run: %s", queue->queue.index,
				 why);
	queue->complained = why != NULL;
	queue->running = why == NULL;
}

void session_resume_all(struct vhost_session *session)
{
	session->swapping_memory = false;
	for (unsigned int i = 0; i < VHOST_MAX_QUEUES; i++)
		resume(session, &session->queues[i]);
}

void session_count_kicks(struct vhost_session *session, const struct session_queue *queue)
{
	if (queue->queue.kick_fd >= 0)
		atomic_fetch_add(session->device->kicks, vhost_event_drain(queue->queue.kick_fd));
}

void session_announce_config(const struct vhost_session *session)
{
	const struct vhost_header change = { VHOST_BACKEND_CONFIG_CHANGE, VHOST_FLAG_VERSION, 0 };

	/* If the socket is full, it is full of this same request. */
	if (!session->config_known && session->backend_fd >= 0)
		send(session->backend_fd, &change, sizeof(change), MSG_NOSIGNAL | MSG_DONTWAIT);
}

void session_set_fd(int *slot, int fd)
{
	if (*slot >= 0)
		close(*slot);
	*slot = fd;
}

void session_reset_queues(struct vhost_session *session)
{
	session_pause_all(session);
	inflight_file_unmap(&session->inflight);

	for (unsigned int i = 0; i < VHOST_MAX_QUEUES; i++) {
		struct session_queue *queue = &session->queues[i];

		session_count_kicks(session, queue);
		session_set_fd(&queue->queue.kick_fd, -1);
		init_queue(queue, i, queue->queue.call_fd, queue->queue.error_fd);
	}
}

const char *session_add_region(struct vhost_session *session, const struct vhost_region *region,
			       int fd)
{
	const char *why;
	struct guest_region *added =
		guest_memory_add(&session->memory, region->guest_addr, region->size,
				 region->user_addr, fd, region->offset, &why);

	if (!added)
		return why;
	why = session->device->ops->add_memory(session->device->context, added, fd);
	if (why)
		guest_memory_remove(&session->memory, added);
	return why;
}

void session_remove_region(struct vhost_session *session, const struct guest_region *region)
{
	session->device->ops->remove_memory(session->device->context, region);
	guest_memory_remove(&session->memory, region);
}

void session_remove_all_regions(struct vhost_session *session)
{
	while (session->memory.count)
		session_remove_region(session, &session->memory.regions[session->memory.count - 1]);
}

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One front end's state: its features, memory and queues. Private to this folder, and used on the
 * server's thread alone.
 *
 * One rule keeps the data path free of locks: whatever a running queue uses changes only while it
 * is paused, which is to say drained. After each message, the queues that can run are resumed.
 */
#pragma once

#include <stdatomic.h>

#include "device.h"
#include "inflight_file.h"

struct session_queue {
	struct vhost_queue queue;
	struct ring_layout layout;
	bool started, enabled; /* the protocol's two states */
	bool running;	       /* the device has it */
	bool complained;       /* why it cannot run has been logged */
};

struct vhost_session {
	const struct vhost_device *device;
	uint64_t features, protocol_features;
	/*
	 * QEMU changes a region by removing it and adding it again, while the guest runs. So after
	 * a removal the queues stay paused, until another kind of message comes, or none for a
	 * moment.
	 */
	bool swapping_memory;
	int backend_fd;
	bool config_known; /* the front end has read the config space as it now is */
	bool has_guest;	   /* the device has let it in, and has not been told that it left */
	struct inflight_file inflight;
	struct session_queue queues[VHOST_MAX_QUEUES];
	struct guest_memory memory;
};

/* session.c */
struct vhost_session *session_create(const struct vhost_device *device);
void session_destroy(struct vhost_session *session);

void session_pause(struct vhost_session *session, struct session_queue *queue);
void session_pause_all(struct vhost_session *session);
void session_resume_all(struct vhost_session *session);

/* Stops and forgets every ring. Call and error descriptors stay: QEMU sends the latter only once.
 */
void session_reset_queues(struct vhost_session *session);
void session_count_kicks(struct vhost_session *session, const struct session_queue *queue);

/* Asks the front end to read the config space again, unless it has. */
void session_announce_config(const struct vhost_session *session);

/* Closes the descriptor in `*slot`, if there is one, and puts `fd` there. */
void session_set_fd(int *slot, int fd);

/* These need all queues paused. Adding returns NULL, or the reason for refusing. */
const char *session_add_region(struct vhost_session *session, const struct vhost_region *region,
			       int fd);
void session_remove_region(struct vhost_session *session, const struct guest_region *region);
void session_remove_all_regions(struct vhost_session *session);

/* migration.c. The first two need all queues paused. Watching returns NULL, or why not. */
const char *session_watch_memory(struct vhost_session *session, const struct vhost_dirty_log *shape,
				 int fd);
void session_unwatch_memory(struct vhost_session *session);
/* Before a queue starts. False if it must wait for the bitmap, or must not run. */
bool session_welcome_guest(struct vhost_session *session);
/* NULL without an in-flight log, since a client that has only reconnected would then look stale. */
uint16_t *session_ring_mark(const struct vhost_session *session, const struct session_queue *queue);
/* As the front end stops a ring, which is paused; and when it has. */
void session_hand_back_ring(struct vhost_session *session, const struct session_queue *queue);
void session_notice_departure(struct vhost_session *session);
void session_dismiss_guest(struct vhost_session *session);

/* requests.c: receives and answers one message. False if the connection must close. */
bool session_serve_message(struct vhost_session *session, int socket);

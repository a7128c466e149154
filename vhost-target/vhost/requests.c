/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The front end's requests. A handler returns NULL, or its reason for refusing. One that has an
 * answer leaves it in the message.
 */
#include <errno.h>
#include <linux/virtio_config.h>
#include <string.h>

#include "event.h"
#include "session.h"

#define PROTOCOL_FEATURES                                                                          \
	(VHOST_PROTOCOL_F_MQ | VHOST_PROTOCOL_F_REPLY_ACK | VHOST_PROTOCOL_F_CONFIG |              \
	 VHOST_PROTOCOL_F_BACKEND_REQ | VHOST_PROTOCOL_F_INFLIGHT |                                \
	 VHOST_PROTOCOL_F_RESET_DEVICE | VHOST_PROTOCOL_F_MEM_SLOTS)
#define WINDOW_FEATURES (VHOST_PROTOCOL_F_SHMEM | VHOST_PROTOCOL_F_BACKEND_SEND_FD)

#define CONFIG_HEADER offsetof(struct vhost_config, bytes)
#define INFLIGHT_SIZE (offsetof(struct vhost_inflight, ring_size) + sizeof(uint16_t))
#define TABLE_HEADER offsetof(struct vhost_table, regions)

static const char no_such_queue[] = "the queue's index is above 255";

static const char *answer(struct vhost_message *message, uint64_t value)
{
	message->payload.u64 = value;
	message->header.size = sizeof(value);
	return NULL;
}

static uint64_t offered_features(const struct vhost_session *session)
{
	return session->device->features | RING_FEATURES | VHOST_F_PROTOCOL_FEATURES |
	       (session->device->migrates ? VHOST_F_LOG_ALL : 0) |
	       UINT64_C(1) << VIRTIO_F_VERSION_1 | UINT64_C(1) << VIRTIO_F_ANY_LAYOUT;
}

static const char *get_features(struct vhost_session *session, struct vhost_message *message)
{
	return answer(message, offered_features(session));
}

static const char *set_features(struct vhost_session *session, struct vhost_message *message)
{
	if (message->payload.u64 & ~offered_features(session))
		return "it names a feature that was not offered";
	session_pause_all(session);
	if (session->features & ~message->payload.u64 & VHOST_F_LOG_ALL)
		session_unwatch_memory(session);
	session->features = message->payload.u64;
	return NULL;
}

static uint64_t offered_protocol_features(const struct vhost_session *session)
{
	return (PROTOCOL_FEATURES | (session->device->window ? WINDOW_FEATURES : 0) |
		(session->device->migrates ? VHOST_PROTOCOL_F_LOG_SHMFD : 0)) &
	       ~session->device->withheld_protocol_features;
}

static const char *get_protocol_features(struct vhost_session *session,
					 struct vhost_message *message)
{
	return answer(message, offered_protocol_features(session));
}

static const char *set_protocol_features(struct vhost_session *session,
					 struct vhost_message *message)
{
	if (message->payload.u64 & ~offered_protocol_features(session))
		return "it names a protocol feature that was not offered";
	session->protocol_features = message->payload.u64;
	return NULL;
}

static const char *get_queue_num(struct vhost_session *session, struct vhost_message *message)
{
	return answer(message, VHOST_MAX_QUEUES);
}

static const char *get_max_mem_slots(struct vhost_session *session, struct vhost_message *message)
{
	return answer(message, GUEST_MAX_REGIONS);
}

static const char *ignore(struct vhost_session *session, struct vhost_message *message)
{
	return NULL;
}

static const char *reset_device(struct vhost_session *session, struct vhost_message *message)
{
	session_reset_queues(session);
	return NULL;
}

static const char *get_config(struct vhost_session *session, struct vhost_message *message)
{
	struct vhost_config *wanted = &message->payload.config;
	uint8_t config[VHOST_CONFIG_BYTES] = { 0 };

	/* An empty answer is this request's way to fail. */
	if ((uint64_t)wanted->offset + wanted->size > sizeof(config) ||
	    message->header.size != CONFIG_HEADER + wanted->size) {
		message->header.size = 0;
		return NULL;
	}
	session->config_known = true;
	session->device->ops->read_config(session->device->context, config);
	memcpy(wanted->bytes, config + wanted->offset, wanted->size);
	return NULL;
}

static const char *set_config(struct vhost_session *session, struct vhost_message *message)
{
	return "the config space is read-only";
}

static const char *set_mem_table(struct vhost_session *session, struct vhost_message *message)
{
	const struct vhost_table *table = &message->payload.table;
	const char *why = NULL;

	if (table->count != message->fd_count ||
	    message->header.size < TABLE_HEADER + table->count * sizeof(struct vhost_region))
		return "its count of regions does not match its size and descriptors";

	session_pause_all(session);
	session_remove_all_regions(session);
	for (unsigned int i = 0; i < table->count && !why; i++)
		why = session_add_region(session, &table->regions[i], message->fds[i]);
	return why;
}

static const char *add_mem_reg(struct vhost_session *session, struct vhost_message *message)
{
	if (message->fd_count != 1)
		return "it needs one descriptor";
	session_pause_all(session);
	return session_add_region(session, &message->payload.slot.region, message->fds[0]);
}

static const char *rem_mem_reg(struct vhost_session *session, struct vhost_message *message)
{
	const struct vhost_region *named = &message->payload.slot.region;
	const struct guest_region *region = guest_memory_find(&session->memory, named->guest_addr);

	if (!region || region->guest_addr != named->guest_addr || region->size != named->size ||
	    region->user_addr != named->user_addr)
		return "there is no such memory region";
	session_pause_all(session);
	session_remove_region(session, region);
	/* No other region follows a chunk that has left the window. */
	session->swapping_memory |= !session->device->window || named->size != VHOST_WINDOW_CHUNK;
	return NULL;
}

static const char *set_log_base(struct vhost_session *session, struct vhost_message *message)
{
	if (!(session->protocol_features & VHOST_PROTOCOL_F_LOG_SHMFD))
		return "it was not agreed on";
	if (message->fd_count != 1)
		return "it needs one descriptor";
	session_pause_all(session);
	return session_watch_memory(session, &message->payload.dirty_log, message->fds[0]) ?:
		       answer(message, 0);
}

static const char *set_backend_fd(struct vhost_session *session, struct vhost_message *message)
{
	if (message->fd_count != 1)
		return "it needs one descriptor";
	session_set_fd(&session->backend_fd, message->fds[--message->fd_count]);
	return NULL;
}

static const char *get_shmem_config(struct vhost_session *session, struct vhost_message *message)
{
	struct vhost_window *window = session->device->window;

	if (!(session->protocol_features & VHOST_PROTOCOL_F_SHMEM))
		return "it was not agreed on";
	if (window->channel < 0) {
		window->channel = session->backend_fd;
		session->backend_fd = -1;
	}
	message->payload.shmem =
		(struct vhost_shmem_config){ .count = 1, .sizes = { window->size } };
	message->header.size = sizeof(message->payload.shmem);
	return window->channel < 0 ? "there is no socket for our requests" : NULL;
}

static const char *get_inflight_fd(struct vhost_session *session, struct vhost_message *message)
{
	if (!(offered_protocol_features(session) & VHOST_PROTOCOL_F_INFLIGHT))
		return "it was not offered";
	message->reply_fd = inflight_file_create(&message->payload.inflight);
	return message->reply_fd < 0 ? "no in-flight log of that shape can be made" : NULL;
}

static const char *set_inflight_fd(struct vhost_session *session, struct vhost_message *message)
{
	if (!(offered_protocol_features(session) & VHOST_PROTOCOL_F_INFLIGHT))
		return "it was not offered";
	if (message->fd_count != 1)
		return "it needs one descriptor";
	session_pause_all(session);
	return inflight_file_map(&session->inflight, &message->payload.inflight, message->fds[0]);
}

/* The queue, paused so that it may be changed, or NULL. */
static struct session_queue *paused_queue(struct vhost_session *session, uint32_t index)
{
	if (index >= VHOST_MAX_QUEUES)
		return NULL;
	session_pause(session, &session->queues[index]);
	return &session->queues[index];
}

static const char *set_vring_num(struct vhost_session *session, struct vhost_message *message)
{
	struct session_queue *queue = paused_queue(session, message->payload.state.index);

	if (!queue)
		return no_such_queue;
	if (!ring_size_is_valid(message->payload.state.num))
		return "the ring's size is not a power of two up to 32768";
	queue->layout.size = message->payload.state.num;
	return NULL;
}

static const char *set_vring_addr(struct vhost_session *session, struct vhost_message *message)
{
	const struct vhost_ring_addr *addr = &message->payload.addr;
	struct session_queue *queue = paused_queue(session, addr->index);

	if (!queue)
		return no_such_queue;
	/* The used ring is marked like any other memory, so its address in the log is not needed.
	 */
	if (addr->flags & ~(session->device->migrates ? VHOST_VRING_LOGGED : 0))
		return "it asks for logging, which was not offered";
	queue->layout.desc = addr->desc;
	queue->layout.avail = addr->avail;
	queue->layout.used = addr->used;
	return NULL;
}

static const char *set_vring_base(struct vhost_session *session, struct vhost_message *message)
{
	struct session_queue *queue = paused_queue(session, message->payload.state.index);

	if (!queue)
		return no_such_queue;
	if (message->payload.state.num > UINT16_MAX)
		return "the ring's index is above 65535";
	queue->queue.ring = (struct ring){ .next_avail = (uint16_t)message->payload.state.num };
	return NULL;
}

static const char *get_vring_base(struct vhost_session *session, struct vhost_message *message)
{
	struct session_queue *queue = paused_queue(session, message->payload.state.index);

	if (!queue)
		return no_such_queue;
	session_hand_back_ring(session, queue);
	queue->started = false;
	queue->complained = false;
	session_count_kicks(session, queue);
	/* A stopped ring's kicks are QEMU's to read. */
	session_set_fd(&queue->queue.kick_fd, -1);
	session_notice_departure(session);
	message->payload.state.num = queue->queue.ring.next_avail;
	message->header.size = sizeof(message->payload.state);
	return NULL;
}

static const char *set_vring_enable(struct vhost_session *session, struct vhost_message *message)
{
	struct session_queue *queue = paused_queue(session, message->payload.state.index);

	if (!queue)
		return no_such_queue;
	queue->enabled = message->payload.state.num != 0;
	return NULL;
}

static const char *set_vring_fd(struct vhost_session *session, struct vhost_message *message)
{
	bool has_fd = !(message->payload.u64 & VHOST_VRING_NO_FD);

	if (message->payload.u64 & ~(uint64_t)(VHOST_VRING_INDEX_MASK | VHOST_VRING_NO_FD))
		return no_such_queue;
	if (message->fd_count != has_fd || (has_fd && !vhost_event_is_eventfd(message->fds[0])))
		return "it needs one eventfd, or else the flag for none";

	struct session_queue *queue =
		paused_queue(session, message->payload.u64 & VHOST_VRING_INDEX_MASK);
	int fd = has_fd ? message->fds[--message->fd_count] : -1;

	if (message->header.request == VHOST_SET_VRING_CALL) {
		session_set_fd(&queue->queue.call_fd, fd);
	} else if (message->header.request == VHOST_SET_VRING_ERR) {
		session_set_fd(&queue->queue.error_fd, fd);
	} else {
		session_count_kicks(session, queue);
		session_set_fd(&queue->queue.kick_fd, fd);
		queue->started = true;
		/* QEMU ignores a change while it is stopped, and does not look when it reconnects.
		 */
		if (queue->queue.index == 0)
			session_announce_config(session);
	}
	return NULL;
}

static const struct handler {
	const char *name;
	const char *(*run)(struct vhost_session *session, struct vhost_message *message);
	uint32_t min_size;
	bool answers;
} handlers[] = {
#define HANDLER(name, ...) [VHOST_##name] = { #name, __VA_ARGS__ }
	HANDLER(GET_FEATURES, get_features, 0, true),
	HANDLER(SET_FEATURES, set_features, sizeof(uint64_t), false),
	HANDLER(SET_OWNER, ignore, 0, false),
	HANDLER(RESET_OWNER, ignore, 0, false),
	HANDLER(SET_MEM_TABLE, set_mem_table, TABLE_HEADER, false),
	HANDLER(SET_LOG_BASE, set_log_base, sizeof(struct vhost_dirty_log), true),
	HANDLER(SET_VRING_NUM, set_vring_num, sizeof(struct vhost_ring_state), false),
	HANDLER(SET_VRING_ADDR, set_vring_addr, sizeof(struct vhost_ring_addr), false),
	HANDLER(SET_VRING_BASE, set_vring_base, sizeof(struct vhost_ring_state), false),
	HANDLER(GET_VRING_BASE, get_vring_base, sizeof(struct vhost_ring_state), true),
	HANDLER(SET_VRING_KICK, set_vring_fd, sizeof(uint64_t), false),
	HANDLER(SET_VRING_CALL, set_vring_fd, sizeof(uint64_t), false),
	HANDLER(SET_VRING_ERR, set_vring_fd, sizeof(uint64_t), false),
	HANDLER(GET_PROTOCOL_FEATURES, get_protocol_features, 0, true),
	HANDLER(SET_PROTOCOL_FEATURES, set_protocol_features, sizeof(uint64_t), false),
	HANDLER(GET_QUEUE_NUM, get_queue_num, 0, true),
	HANDLER(SET_VRING_ENABLE, set_vring_enable, sizeof(struct vhost_ring_state), false),
	HANDLER(SET_BACKEND_REQ_FD, set_backend_fd, 0, false),
	HANDLER(GET_CONFIG, get_config, CONFIG_HEADER, true),
	HANDLER(SET_CONFIG, set_config, CONFIG_HEADER, false),
	HANDLER(GET_INFLIGHT_FD, get_inflight_fd, INFLIGHT_SIZE, true),
	HANDLER(SET_INFLIGHT_FD, set_inflight_fd, INFLIGHT_SIZE, false),
	HANDLER(RESET_DEVICE, reset_device, 0, false),
	HANDLER(GET_MAX_MEM_SLOTS, get_max_mem_slots, 0, true),
	HANDLER(ADD_MEM_REG, add_mem_reg, sizeof(struct vhost_slot), false),
	HANDLER(REM_MEM_REG, rem_mem_reg, sizeof(struct vhost_slot), false),
	HANDLER(GET_SHMEM_CONFIG, get_shmem_config, 0, true),
#undef HANDLER
};

static bool dispatch(struct vhost_session *session, int socket, struct vhost_message *message)
{
	const struct vhost_device *device = session->device;
	uint32_t request = message->header.request;

	/* We cannot tell what answer an unknown request waits for. */
	if (request >= sizeof(handlers) / sizeof(*handlers) || !handlers[request].run) {
		device->ops->log(device->context, "unsupported vhost-user request %u", request);
		return false;
	}

	const struct handler *handler = &handlers[request];
	const char *why = message->header.size < handler->min_size ? "it is too short" :
								     handler->run(session, message);

	if (why)
		device->ops->log(device->context, "refused %s: %s", handler->name, why);
	if (!session->swapping_memory ||
	    (request != VHOST_REM_MEM_REG && request != VHOST_ADD_MEM_REG))
		session_resume_all(session);
	if (device->window)
		device->window->started = session->queues[0].started;

	if (handler->answers)
		return !why && !vhost_message_reply(socket, message);
	if ((message->header.flags & VHOST_FLAG_NEED_REPLY) &&
	    (session->protocol_features & VHOST_PROTOCOL_F_REPLY_ACK)) {
		answer(message, why != NULL);
		return !vhost_message_reply(socket, message);
	}
	/* Without an acknowledgement, only closing tells the front end of a refusal. */
	return !why;
}

bool session_serve_message(struct vhost_session *session, int socket)
{
	const struct vhost_device *device = session->device;
	struct vhost_message message;
	int rc = vhost_message_receive(socket, &message);
	bool keep = rc == 0 && dispatch(session, socket, &message);

	if (rc == -EPROTO)
		device->ops->log(device->context, "the client does not speak vhost-user 1");
	if (rc == -EMSGSIZE)
		device->ops->log(device->context, "a message has too many bytes or descriptors");
	vhost_message_release(&message);
	return keep;
}

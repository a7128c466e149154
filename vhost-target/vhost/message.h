/* SPDX-License-Identifier: BSD-3-Clause */
/* vhost-user's wire format, as in QEMU's docs/interop/vhost-user.rst. */
#pragma once

#include <stdint.h>

enum vhost_request {
	VHOST_GET_FEATURES = 1,
	VHOST_SET_FEATURES = 2,
	VHOST_SET_OWNER = 3,
	VHOST_RESET_OWNER = 4,
	VHOST_SET_MEM_TABLE = 5,
	VHOST_SET_LOG_BASE = 6,
	VHOST_SET_VRING_NUM = 8,
	VHOST_SET_VRING_ADDR = 9,
	VHOST_SET_VRING_BASE = 10,
	VHOST_GET_VRING_BASE = 11,
	VHOST_SET_VRING_KICK = 12,
	VHOST_SET_VRING_CALL = 13,
	VHOST_SET_VRING_ERR = 14,
	VHOST_GET_PROTOCOL_FEATURES = 15,
	VHOST_SET_PROTOCOL_FEATURES = 16,
	VHOST_GET_QUEUE_NUM = 17,
	VHOST_SET_VRING_ENABLE = 18,
	VHOST_SET_BACKEND_REQ_FD = 21,
	VHOST_GET_CONFIG = 24,
	VHOST_SET_CONFIG = 25,
	VHOST_GET_INFLIGHT_FD = 31,
	VHOST_SET_INFLIGHT_FD = 32,
	VHOST_RESET_DEVICE = 34,
	VHOST_GET_MAX_MEM_SLOTS = 36,
	VHOST_ADD_MEM_REG = 37,
	VHOST_REM_MEM_REG = 38,
	VHOST_GET_SHMEM_CONFIG = 44,
};

/* The requests that we send, on a socket of their own. */
#define VHOST_BACKEND_CONFIG_CHANGE 2
#define VHOST_BACKEND_SHARED_OBJECT_REMOVE 7
#define VHOST_BACKEND_SHMEM_MAP 9
#define VHOST_BACKEND_SHMEM_UNMAP 10

#define VHOST_FLAG_VERSION_MASK 0x3U
#define VHOST_FLAG_VERSION 0x1U
#define VHOST_FLAG_REPLY 0x4U
#define VHOST_FLAG_NEED_REPLY 0x8U

#define VHOST_F_LOG_ALL (UINT64_C(1) << 26)
#define VHOST_F_PROTOCOL_FEATURES (UINT64_C(1) << 30)

#define VHOST_PROTOCOL_F_MQ (UINT64_C(1) << 0)
#define VHOST_PROTOCOL_F_LOG_SHMFD (UINT64_C(1) << 1)
#define VHOST_PROTOCOL_F_REPLY_ACK (UINT64_C(1) << 3)
#define VHOST_PROTOCOL_F_BACKEND_REQ (UINT64_C(1) << 5)
#define VHOST_PROTOCOL_F_CONFIG (UINT64_C(1) << 9)
#define VHOST_PROTOCOL_F_BACKEND_SEND_FD (UINT64_C(1) << 10)
#define VHOST_PROTOCOL_F_INFLIGHT (UINT64_C(1) << 12)
#define VHOST_PROTOCOL_F_RESET_DEVICE (UINT64_C(1) << 13)
#define VHOST_PROTOCOL_F_MEM_SLOTS (UINT64_C(1) << 15)
#define VHOST_PROTOCOL_F_SHMEM (UINT64_C(1) << 22)

/* In the payload of SET_VRING_KICK, _CALL and _ERR. */
#define VHOST_VRING_INDEX_MASK 0xffU
#define VHOST_VRING_NO_FD 0x100U

/* In that of SET_VRING_ADDR. */
#define VHOST_VRING_LOGGED 0x1U

#define VHOST_TABLE_REGIONS 8
#define VHOST_CONFIG_BYTES 256
#define VHOST_SHMEM_REGIONS 256

struct vhost_region {
	uint64_t guest_addr, size, user_addr, offset;
};

union vhost_payload {
	uint64_t u64;
	struct vhost_ring_state {
		uint32_t index, num;
	} state;
	struct vhost_ring_addr {
		uint32_t index, flags;
		uint64_t desc, used, avail, log;
	} addr;
	struct vhost_dirty_log {
		uint64_t size, offset;
	} dirty_log;
	struct vhost_table {
		uint32_t count, padding;
		struct vhost_region regions[VHOST_TABLE_REGIONS];
	} table;
	struct vhost_slot {
		uint64_t padding;
		struct vhost_region region;
	} slot;
	struct vhost_inflight {
		uint64_t size, offset;
		uint16_t queues, ring_size;
	} inflight;
	struct vhost_config {
		uint32_t offset, size, flags;
		uint8_t bytes[VHOST_CONFIG_BYTES];
	} config;
	struct vhost_shmem_config { /* only in a reply */
		uint32_t count, padding;
		uint64_t sizes[VHOST_SHMEM_REGIONS];
	} shmem;
};

struct vhost_message {
	struct vhost_header {
		uint32_t request, flags, size;
	} header;
	union vhost_payload payload;
	/* The message owns these. A handler takes the last by lowering the count. */
	int fds[VHOST_TABLE_REGIONS];
	unsigned int fd_count;
	int reply_fd; /* to go with the reply, or -1; also the message's */
};

/*
 * Blocks for a whole message. Returns 0; -ECONNRESET when the peer has gone; -EPROTO for a wrong
 * version; -EMSGSIZE for too many bytes or descriptors. The caller releases it in every case.
 */
int vhost_message_receive(int socket, struct vhost_message *message);

/* Sends `message`'s payload back, with the size in its header. Returns 0 or -ECONNRESET. */
int vhost_message_reply(int socket, const struct vhost_message *message);

void vhost_message_release(struct vhost_message *message);

/* SPDX-License-Identifier: BSD-3-Clause */
#include "frontend.h"

#include <err.h>
#include <linux/virtio_blk.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "message.h"

#define HUGE_PAGE (2UL << 20)
#define RING_BYTES HUGE_PAGE

static void tell(const struct frontend *frontend, uint32_t request, void *payload, size_t size,
		 int fd)
{
	struct vhost_header header = { request, VHOST_FLAG_VERSION, (uint32_t)size };
	struct iovec parts[] = { { &header, sizeof(header) }, { payload, size } };
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = { 0 };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };

	if (fd >= 0) {
		message.msg_control = control;
		message.msg_controllen = sizeof(control);
		*CMSG_FIRSTHDR(&message) = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(fd)),
							     .cmsg_level = SOL_SOCKET,
							     .cmsg_type = SCM_RIGHTS };
		memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &fd, sizeof(fd));
	}
	if (sendmsg(frontend->socket, &message, MSG_NOSIGNAL) < 0)
		err(1, "request %u", request);
}

static void hear(const struct frontend *frontend, void *payload, size_t size)
{
	struct vhost_header header;

	if (recv(frontend->socket, &header, sizeof(header), MSG_WAITALL) != sizeof(header) ||
	    header.size != size ||
	    recv(frontend->socket, payload, size, MSG_WAITALL) != (ssize_t)size)
		errx(1, "the back end gave no proper answer");
}

static uint64_t ask(const struct frontend *frontend, uint32_t request)
{
	uint64_t value;

	tell(frontend, request, NULL, 0, -1);
	hear(frontend, &value, sizeof(value));
	return value;
}

static void tell_number(const struct frontend *frontend, uint32_t request, uint64_t value, int fd)
{
	tell(frontend, request, &value, sizeof(value), fd);
}

/* virtio-fs's first queue is not for ordinary requests. */
static uint32_t queue_of(const struct frontend *frontend)
{
	return frontend->is_share;
}

static void tell_state(const struct frontend *frontend, uint32_t request, uint32_t value)
{
	tell(frontend, request, &(struct vhost_ring_state){ queue_of(frontend), value },
	     sizeof(uint64_t), -1);
}

static void negotiate(struct frontend *frontend)
{
	uint64_t wanted =
		VHOST_F_PROTOCOL_FEATURES | UINT64_C(1) << VIRTIO_F_VERSION_1 |
		UINT64_C(1) << (frontend->is_share ? VIRTIO_RING_F_EVENT_IDX : VIRTIO_BLK_F_FLUSH);
	uint64_t features = ask(frontend, VHOST_GET_FEATURES) & wanted;
	uint64_t protocol = ask(frontend, VHOST_GET_PROTOCOL_FEATURES) & VHOST_PROTOCOL_F_CONFIG;
	struct vhost_config config = { .size = offsetof(struct virtio_blk_config, unused1) + 3 };
	size_t config_size = offsetof(struct vhost_config, bytes) + config.size;

	tell_number(frontend, VHOST_SET_PROTOCOL_FEATURES, protocol, -1);
	tell(frontend, VHOST_SET_OWNER, NULL, 0, -1);
	if (!frontend->is_share) {
		tell(frontend, VHOST_GET_CONFIG, &config, config_size, -1);
		hear(frontend, &config, config_size);
		memcpy(&frontend->capacity, config.bytes, sizeof(frontend->capacity));
		frontend->capacity *= 512;
	}
	frontend->has_event_indices = features >> VIRTIO_RING_F_EVENT_IDX & 1;
	tell_number(frontend, VHOST_SET_FEATURES, features, -1);
}

static void start_ring(const struct frontend *frontend)
{
	struct vhost_table table = {
		.count = 1,
		.regions = { { 0, frontend->memory_size, (uintptr_t)frontend->memory, 0 } },
	};
	struct vhost_ring_addr addresses = {
		.index = queue_of(frontend),
		.desc = (uintptr_t)frontend->ring.desc,
		.used = (uintptr_t)frontend->ring.used,
		.avail = (uintptr_t)frontend->ring.avail,
	};

	tell(frontend, VHOST_SET_MEM_TABLE, &table, offsetof(struct vhost_table, regions[1]),
	     frontend->memory_fd);
	tell_state(frontend, VHOST_SET_VRING_NUM, frontend->ring.num);
	tell_state(frontend, VHOST_SET_VRING_BASE, frontend->ring.used->idx);
	tell(frontend, VHOST_SET_VRING_ADDR, &addresses, sizeof(addresses), -1);
	tell_number(frontend, VHOST_SET_VRING_CALL, queue_of(frontend), frontend->call_fd);
	tell_number(frontend, VHOST_SET_VRING_KICK, queue_of(frontend), frontend->kick_fd);
	tell_state(frontend, VHOST_SET_VRING_ENABLE, 1);
	/* An answer shows that all before it is done. */
	ask(frontend, VHOST_GET_FEATURES);
}

void frontend_open(struct frontend *frontend, const char *path, unsigned int ring_size,
		   size_t buffer_bytes)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	/* SPDK takes memory only in multiples of 2 MiB. */
	frontend->memory_size = RING_BYTES + (buffer_bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
	frontend->memory_fd = memfd_create("guest", 0);
	if (frontend->memory_fd < 0 || ftruncate(frontend->memory_fd, (off_t)frontend->memory_size))
		err(1, "memfd");
	frontend->memory = mmap(NULL, frontend->memory_size, PROT_READ | PROT_WRITE,
				MAP_SHARED | (frontend->preallocates ? MAP_POPULATE : 0),
				frontend->memory_fd, 0);
	frontend->kick_fd = eventfd(0, EFD_NONBLOCK);
	frontend->call_fd = eventfd(0, EFD_NONBLOCK);
	if (frontend->memory == MAP_FAILED || frontend->kick_fd < 0 || frontend->call_fd < 0)
		err(1, "guest memory or eventfd");

	frontend->buffers = frontend->memory + RING_BYTES;
	memset(frontend->buffers, 0, buffer_bytes);
	vring_init(&frontend->ring, ring_size, frontend->memory, 4096);
	frontend->ring.avail->flags = VRING_AVAIL_F_NO_INTERRUPT;

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	frontend->socket = socket(AF_UNIX, SOCK_STREAM, 0);
	if (frontend->socket < 0 ||
	    connect(frontend->socket, (struct sockaddr *)&address, sizeof(address)))
		err(1, "%s", path);
	negotiate(frontend);
	start_ring(frontend);
}

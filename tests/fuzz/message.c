/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The input is a front end's side of a conversation, sent over a real socket to a real session.
 * Each message is four bytes (request, flags, size, descriptors to attach) and then its payload.
 * A queue must be stopped before its memory goes, and no descriptor may be left behind.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "session.h"

#define MAX_FDS 15
#define KINDS 4

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int running_queues, regions;

static void require(bool condition)
{
	if (!condition)
		abort();
}

static void read_config(void *context, uint8_t *config)
{
	memset(config, 1, VHOST_CONFIG_BYTES);
}

static const char *add_memory(void *context, struct guest_region *region, int fd)
{
	require(running_queues == 0);
	region->host[0] = region->host[region->size - 1] = 0;
	regions++;
	return NULL;
}

static void remove_memory(void *context, const struct guest_region *region)
{
	require(running_queues == 0 && regions-- > 0);
}

static int start_queue(void *context, struct vhost_queue *queue)
{
	uint16_t head;

	require(!queue->device_data);
	queue->device_data = queue;
	running_queues++;
	ring_peek(&queue->ring, &head, 1);
	return 0;
}

static void stop_queue(void *context, struct vhost_queue *queue)
{
	require(queue->device_data == queue);
	ring_publish(&queue->ring);
	queue->device_data = NULL;
	running_queues--;
}

static void ignore_line(void *context, const char *format, ...)
{
}

static void send_message(int socket, const uint8_t *lead, const uint8_t *payload, size_t size,
			 const int *kinds)
{
	struct vhost_header header = { lead[0], lead[1] ^ VHOST_FLAG_VERSION, (uint32_t)size };
	struct iovec parts[] = { { &header, sizeof(header) }, { (void *)payload, size } };
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(MAX_FDS * sizeof(int))] = { 0 };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };
	size_t count = lead[3] & MAX_FDS;

	if (count) {
		message.msg_control = control;
		message.msg_controllen = CMSG_SPACE(count * sizeof(int));
		*(struct cmsghdr *)control =
			(struct cmsghdr){ .cmsg_len = CMSG_LEN(count * sizeof(int)),
					  .cmsg_level = SOL_SOCKET,
					  .cmsg_type = SCM_RIGHTS };
		for (size_t i = 0; i < count; i++)
			memcpy(CMSG_DATA((struct cmsghdr *)control) + i * sizeof(int),
			       &kinds[(lead[3] >> 4) % KINDS], sizeof(int));
	}
	require(sendmsg(socket, &message, MSG_NOSIGNAL) > 0);
}

static int sized_memfd(unsigned int flags, off_t size)
{
	int fd = memfd_create("fuzz", flags);

	require(fd >= 0 && ftruncate(fd, size) == 0);
	fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK);
	return fd;
}

static int open_descriptors(void)
{
	int count = 0;

	for (int fd = 0; fd < 32; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static bool has_guest;

static bool guest_arrives(void *context, struct vhost_arrival arrival)
{
	require(!has_guest && arrival.from <= VHOST_MAX_HOST_TAG);
	has_guest = true;
	return true;
}

static struct vhost_arrival next_arrival(void *context)
{
	require(has_guest);
	return (struct vhost_arrival){ .how = VHOST_GUEST_NEW, .from = 1 };
}

static void guest_leaves(void *context)
{
	require(has_guest);
	has_guest = false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct vhost_device_ops ops = {
		read_config,	    add_memory,	   remove_memory, start_queue, stop_queue,
		.log = ignore_line, guest_arrives, next_arrival,  guest_leaves
	};
	static _Atomic uint64_t kicks;
	static const struct vhost_device device = { .ops = &ops,
						    .kicks = &kicks,
						    .migrates = true };
	int before = open_descriptors(), pair[2];
	char reply[512];

	require(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);

	int kinds[KINDS] = { sized_memfd(0, 1 << 20), eventfd(1, 0),
			     sized_memfd(MFD_ALLOW_SEALING, 1 << 16), pair[0] };
	struct vhost_session *session = session_create(&device);

	require(session);
	for (bool open = true; open && size >= 4;) {
		size_t length = data[2] * 2UL < size - 4 ? data[2] * 2UL : size - 4;

		send_message(pair[0], data, data + 4, length, kinds);
		open = session_serve_message(session, pair[1]);
		recv(pair[0], reply, sizeof(reply), MSG_DONTWAIT);
		/* What the session wrote to our own end must not pass for a message. */
		while (recv(pair[1], reply, sizeof(reply), MSG_DONTWAIT) > 0)
			continue;
		data += 4 + length;
		size -= 4 + length;
	}
	session_destroy(session);

	for (int i = 0; i < KINDS; i++)
		close(kinds[i]);
	close(pair[1]);
	require(running_queues == 0 && regions == 0 && open_descriptors() == before);
	return 0;
}

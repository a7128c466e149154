/* SPDX-License-Identifier: BSD-3-Clause */
#include "window.h"

#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "message.h"

#define ASKING (VHOST_FLAG_VERSION | VHOST_FLAG_NEED_REPLY)
#define MAP_WRITABLE 1
#define UNKNOWN_REQUEST 0x8000U
#define FIRST_NAP_NS 10000
#define LAST_NAP_NS 10000000

struct __attribute__((packed)) change {
	struct vhost_header header;
	uint8_t region, padding[7];
	uint64_t file_offset, window_offset, size, flags;
};

static bool send_bytes(int channel, const void *bytes, size_t size, int fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = { 0 };
	struct iovec part = { (void *)bytes, size };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };

	if (fd >= 0) {
		message.msg_control = control;
		message.msg_controllen = sizeof(control);
		*CMSG_FIRSTHDR(&message) = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(fd)),
							     .cmsg_level = SOL_SOCKET,
							     .cmsg_type = SCM_RIGHTS };
		memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &fd, sizeof(fd));
	}
	return sendmsg(channel, &message, MSG_NOSIGNAL) == (ssize_t)size;
}

/* False if there is no answer. */
static bool receive_answer(int channel, uint64_t *status)
{
	struct vhost_message answer;
	int rc = vhost_message_receive(channel, &answer);

	vhost_message_release(&answer);
	*status = answer.payload.u64;
	return !rc && answer.header.size == sizeof(*status);
}

/* No event tells of this. A peer that closes the socket empties it too. */
static void wait_until_read(int channel)
{
	struct timespec nap = { .tv_nsec = FIRST_NAP_NS };
	int unread;

	while (ioctl(channel, SIOCOUTQ, &unread) == 0 && unread) {
		ppoll(NULL, 0, &nap, NULL);
		nap.tv_nsec = MIN(nap.tv_nsec * 2, LAST_NAP_NS);
	}
}

/*
 * QEMU 11.1 crashes on a change that it reads while the device is stopped, and a stop can overtake
 * a message that is on its way. So the first byte goes alone. Having read that, QEMU waits for the
 * rest and can stop nothing. If it has done so already, the other bytes make the request one that
 * it does not know, and refuses.
 */
static int change(struct vhost_window *window, uint32_t request, unsigned int chunk, int fd,
		  uint64_t offset)
{
	struct change message = {
		.header = { request, ASKING, sizeof(message) - sizeof(message.header) },
		.file_offset = offset,
		.window_offset = chunk * VHOST_WINDOW_CHUNK,
		.size = VHOST_WINDOW_CHUNK,
		.flags = fd >= 0 ? MAP_WRITABLE : 0,
	};
	uint64_t status;

	if (!window->started)
		return -EAGAIN;
	if (!send_bytes(window->channel, &message, 1, fd))
		return -EIO;
	wait_until_read(window->channel);

	bool overtaken = !window->started;

	if (overtaken)
		message.header.request |= UNKNOWN_REQUEST;
	if (!send_bytes(window->channel, (uint8_t *)&message + 1, sizeof(message) - 1, -1) ||
	    !receive_answer(window->channel, &status))
		return -EIO;
	return overtaken ? -EAGAIN : status ? -EIO : 0;
}

/*
 * QEMU answers first and changes the guest's memory afterwards, and until then the guest would read
 * zeros. Its answer to any later request shows that it is done. This one names no object, and is
 * refused in silence.
 */
static int wait_until_visible(int channel)
{
	const struct {
		struct vhost_header header;
		uint8_t uuid[16];
	} nothing = { .header = { VHOST_BACKEND_SHARED_OBJECT_REMOVE, ASKING, 16 } };
	uint64_t status;

	if (!send_bytes(channel, &nothing, sizeof(nothing), -1))
		return -EIO;
	return receive_answer(channel, &status) ? 0 : -EIO;
}

int vhost_window_map(struct vhost_window *window, unsigned int chunk, int fd, uint64_t offset)
{
	return change(window, VHOST_BACKEND_SHMEM_MAP, chunk, fd, offset) ?:
		       wait_until_visible(window->channel);
}

int vhost_window_unmap(struct vhost_window *window, unsigned int chunk)
{
	return change(window, VHOST_BACKEND_SHMEM_UNMAP, chunk, -1, 0);
}

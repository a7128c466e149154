/* SPDX-License-Identifier: BSD-3-Clause */
#include "message.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Keeps the descriptors that came with some bytes. False if there were too many. */
static bool collect_fds(struct msghdr *received, struct vhost_message *message)
{
	bool fitted = !(received->msg_flags & MSG_CTRUNC);

	for (struct cmsghdr *part = CMSG_FIRSTHDR(received); part;
	     part = CMSG_NXTHDR(received, part)) {
		if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
			continue;

		for (size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
			int fd;

			memcpy(&fd, CMSG_DATA(part) + at, sizeof(fd));
			if (message->fd_count < VHOST_TABLE_REGIONS) {
				message->fds[message->fd_count++] = fd;
			} else {
				close(fd);
				fitted = false;
			}
		}
	}
	return fitted;
}

static int receive_bytes(int socket, void *buffer, size_t size, struct vhost_message *message)
{
	for (size_t done = 0; done < size;) {
		_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(message->fds))];
		struct iovec rest = { (char *)buffer + done, size - done };
		struct msghdr received = {
			.msg_iov = &rest,
			.msg_iovlen = 1,
			.msg_control = control,
			.msg_controllen = sizeof(control),
		};
		ssize_t count = recvmsg(socket, &received, MSG_CMSG_CLOEXEC);

		if (count < 0 && errno == EINTR)
			continue;
		if (count <= 0)
			return -ECONNRESET;
		if (!collect_fds(&received, message))
			return -EMSGSIZE;
		done += (size_t)count;
	}
	return 0;
}

int vhost_message_receive(int socket, struct vhost_message *message)
{
	memset(message, 0, sizeof(*message));

	int rc = receive_bytes(socket, &message->header, sizeof(message->header), message);

	if (rc)
		return rc;
	if ((message->header.flags & VHOST_FLAG_VERSION_MASK) != VHOST_FLAG_VERSION)
		return -EPROTO;
	if (message->header.size > sizeof(message->payload))
		return -EMSGSIZE;
	return receive_bytes(socket, &message->payload, message->header.size, message);
}

int vhost_message_reply(int socket, const struct vhost_message *message)
{
	struct vhost_header header = message->header;
	char bytes[sizeof(header) + sizeof(message->payload)];
	size_t size = sizeof(header) + header.size;

	header.flags = VHOST_FLAG_VERSION | VHOST_FLAG_REPLY;
	memcpy(bytes, &header, sizeof(header));
	memcpy(bytes + sizeof(header), &message->payload, header.size);

	/* The socket fills only when hundreds of replies lie unread. Such a client is dropped. */
	ssize_t sent = send(socket, bytes, size, MSG_NOSIGNAL | MSG_DONTWAIT);

	return sent == (ssize_t)size ? 0 : -ECONNRESET;
}

void vhost_message_release(struct vhost_message *message)
{
	while (message->fd_count)
		close(message->fds[--message->fd_count]);
}

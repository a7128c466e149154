/* SPDX-License-Identifier: BSD-3-Clause */
#include "message.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

_Static_assert(sizeof(struct vhost_config) >= sizeof(struct vhost_table), "the longest request");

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
	message->reply_fd = -1;

	int rc = receive_bytes(socket, &message->header, sizeof(message->header), message);

	if (rc)
		return rc;
	if ((message->header.flags & VHOST_FLAG_VERSION_MASK) != VHOST_FLAG_VERSION)
		return -EPROTO;
	if (message->header.size > sizeof(message->payload.config))
		return -EMSGSIZE;
	return receive_bytes(socket, &message->payload, message->header.size, message);
}

int vhost_message_reply(int socket, const struct vhost_message *message)
{
	struct vhost_header header = message->header;
	union vhost_payload payload = message->payload;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = { 0 };
	struct iovec parts[] = { { &header, sizeof(header) }, { &payload, header.size } };
	struct msghdr reply = { .msg_iov = parts, .msg_iovlen = 2 };

	header.flags = VHOST_FLAG_VERSION | VHOST_FLAG_REPLY;
	if (message->reply_fd >= 0) {
		reply.msg_control = control;
		reply.msg_controllen = sizeof(control);
		*CMSG_FIRSTHDR(&reply) = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(int)),
							   .cmsg_level = SOL_SOCKET,
							   .cmsg_type = SCM_RIGHTS };
		memcpy(CMSG_DATA(CMSG_FIRSTHDR(&reply)), &message->reply_fd, sizeof(int));
	}

	/* The socket fills only when hundreds of replies lie unread. Such a client is dropped. */
	ssize_t sent = sendmsg(socket, &reply, MSG_NOSIGNAL | MSG_DONTWAIT);

	return sent == (ssize_t)(sizeof(header) + header.size) ? 0 : -ECONNRESET;
}

void vhost_message_release(struct vhost_message *message)
{
	if (message->reply_fd >= 0)
		close(message->reply_fd);
	while (message->fd_count)
		close(message->fds[--message->fd_count]);
}

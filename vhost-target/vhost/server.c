/* SPDX-License-Identifier: BSD-3-Clause */
#include "server.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "event.h"
#include "session.h"

/* Kicks are only counted. Looking away for a while keeps a storm of them from using up a core. */
#define FIRST_REST_MS 10
#define LONGEST_REST_MS 80
#define SWAP_GRACE_MS 20
#define ACCEPT_RETRY_MS 100

struct vhost_server {
	const struct vhost_device *device;
	struct sockaddr_un address;
	int listener;
	int news; /* an eventfd, for the next two */
	atomic_bool config_changed, interrupted;
	atomic_bool stopping;

	pthread_mutex_t lock; /* keeps `client` open while another thread looks at it */
	int client;
};

int vhost_server_listen(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct stat old;

	if (strlen(path) >= sizeof(address.sun_path))
		return -ENAMETOOLONG;
	memcpy(address.sun_path, path, strlen(path));

	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return -errno;
	if (lstat(path, &old) == 0 && S_ISSOCK(old.st_mode))
		unlink(path);
	if (bind(fd, (const struct sockaddr *)&address, sizeof(address)) || listen(fd, 8)) {
		int error = errno;

		close(fd);
		return -error;
	}
	return fd;
}

int vhost_server_adopt(int listener, const struct vhost_device *device, struct vhost_server **out)
{
	struct vhost_server *server = malloc(sizeof(*server));
	int news = server ? eventfd(0, EFD_CLOEXEC) : -1;

	if (news < 0) {
		int error = errno;

		free(server);
		return error ? -error : -ENOMEM;
	}
	*server = (struct vhost_server){
		.device = device,
		.listener = listener,
		.news = news,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.client = -1,
	};
	*out = server;
	return 0;
}

int vhost_server_create(const char *path, const struct vhost_device *device,
			struct vhost_server **out)
{
	int listener = vhost_server_listen(path);

	if (listener < 0)
		return listener;

	int rc = vhost_server_adopt(listener, device, out);

	if (rc) {
		close(listener);
		unlink(path);
		return rc;
	}
	memcpy((*out)->address.sun_path, path, strlen(path));
	return 0;
}

void vhost_server_destroy(struct vhost_server *server)
{
	if (*server->address.sun_path)
		unlink(server->address.sun_path);
	close(server->listener);
	close(server->news);
	free(server);
}

static int accept_client(struct vhost_server *server)
{
	int client = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC);

	/* Out of descriptors, the listener stays readable, and we would spin. */
	if (client < 0 && errno != EAGAIN && !server->stopping)
		poll(NULL, 0, ACCEPT_RETRY_MS);
	return client;
}

static void set_client(struct vhost_server *server, int client)
{
	struct ucred peer = { 0 };

	if (client >= 0)
		getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	server->device->ops->set_client(server->device->context, client >= 0, peer.pid);
	pthread_mutex_lock(&server->lock);
	server->client = client;
	pthread_mutex_unlock(&server->lock);
}

static void refuse_second_client(struct vhost_server *server)
{
	int client = accept_client(server);

	if (client >= 0) {
		server->device->ops->log(server->device->context, "refused a second client");
		close(client);
	}
}

/* `session` may be NULL. */
static void take_news(struct vhost_server *server, struct vhost_session *session)
{
	vhost_event_drain(server->news);
	if (atomic_exchange(&server->config_changed, false) && session) {
		session->config_known = false;
		session_announce_config(session);
	}
	if (!atomic_exchange(&server->interrupted, false))
		return;
	if (session)
		session_pause_all(session);
	server->device->ops->interlude(server->device->context, session ? &session->memory : NULL);
	if (session && !session->swapping_memory && !server->stopping)
		session_resume_all(session);
}

/* Returns whether there were any. */
static bool count_kicks(struct vhost_session *session)
{
	uint64_t before = *session->device->kicks;

	for (unsigned int i = 0; i < VHOST_MAX_QUEUES; i++)
		session_count_kicks(session, &session->queues[i]);
	return *session->device->kicks != before;
}

static void serve(struct vhost_server *server, struct vhost_session *session)
{
	enum { CLIENT, LISTENER, NEWS, FIRST_KICK };
	struct pollfd fds[FIRST_KICK + VHOST_MAX_QUEUES];
	int rest_ms = -1;

	while (!server->stopping) {
		int timeout = session->swapping_memory ? SWAP_GRACE_MS : rest_ms;
		nfds_t count = FIRST_KICK;

		fds[CLIENT] = (struct pollfd){ .fd = server->client, .events = POLLIN };
		fds[LISTENER] = (struct pollfd){ .fd = server->listener, .events = POLLIN };
		fds[NEWS] = (struct pollfd){ .fd = server->news, .events = POLLIN };
		for (unsigned int i = 0; i < VHOST_MAX_QUEUES && timeout < 0; i++) {
			int fd = session->queues[i].queue.kick_fd;

			if (fd >= 0 && !server->device->reads_kicks)
				fds[count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
		}

		int ready = poll(fds, count, timeout);

		/* While kicks keep coming, none of them has to wake this thread too. */
		if (rest_ms < 0 || ready != 0 || !count_kicks(session))
			rest_ms = -1;
		else if (rest_ms < LONGEST_REST_MS)
			rest_ms *= 2;
		if (ready == 0 && session->swapping_memory)
			session_resume_all(session);
		if (ready <= 0)
			continue;

		if (fds[NEWS].revents) {
			take_news(server, session);
		} else if (fds[CLIENT].revents) {
			/* Before the listener: if it has left, the one that waits is not a second.
			 */
			if (!session_serve_message(session, server->client))
				return;
		} else if (fds[LISTENER].revents) {
			if (vhost_server_connected(server))
				refuse_second_client(server);
		} else {
			count_kicks(session);
			rest_ms = FIRST_REST_MS;
		}
	}
}

void vhost_server_run(struct vhost_server *server)
{
	while (!server->stopping) {
		struct pollfd fds[] = { { .fd = server->listener, .events = POLLIN },
					{ .fd = server->news, .events = POLLIN } };

		poll(fds, 2, -1);
		if (fds[1].revents)
			take_news(server, NULL);

		int client = accept_client(server);

		if (client < 0)
			continue;

		const struct vhost_device *device = server->device;
		struct vhost_session *session = device->ops->admits(device->context, client) ?
							session_create(device) :
							NULL;

		if (session) {
			set_client(server, client);
			serve(server, session);
			/* Drain first: a front end takes the close to mean that we are done. */
			session_destroy(session);
			set_client(server, -1);
		}
		close(client);
	}
}

void vhost_server_stop(struct vhost_server *server)
{
	server->stopping = true;
	/* These wake the server's thread from poll() and recvmsg(). */
	shutdown(server->listener, SHUT_RDWR);
	pthread_mutex_lock(&server->lock);
	if (server->client >= 0)
		shutdown(server->client, SHUT_RD);
	pthread_mutex_unlock(&server->lock);
}

void vhost_server_config_changed(struct vhost_server *server)
{
	server->config_changed = true;
	eventfd_write(server->news, 1);
}

void vhost_server_interrupt(struct vhost_server *server)
{
	server->interrupted = true;
	eventfd_write(server->news, 1);
}

bool vhost_server_connected(struct vhost_server *server)
{
	pthread_mutex_lock(&server->lock);
	/* The server's thread may not have seen a hang-up yet. */
	struct pollfd client = { .fd = server->client, .events = POLLRDHUP };
	bool connected = client.fd >= 0 && poll(&client, 1, 0) == 0;

	pthread_mutex_unlock(&server->lock);
	return connected;
}

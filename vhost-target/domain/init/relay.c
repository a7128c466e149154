/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The port is one stream for all of the host's clients in turn, and the news that one has come or
 * gone may arrive after its data. So only requests tell them apart. Each gets a connection of its
 * own, and ends that of the last one, whose answer would otherwise go to the wrong client.
 */
#include <err.h>
#include <glob.h>
#include <sys/epoll.h>

#include "init.h"
#include "spdk/json.h"

#define PORT_NAME "pvfs.rpc\n"
#define PORT_PATIENCE_MS 30000
#define RETRY_MS 20
#define CLIENT_PATIENCE_MS 3000
#define REQUEST_PATIENCE_MS 200
/* SPDK's own limit. */
#define MAX_REQUEST_BYTES (32 << 10)

struct relay {
	int events, port, daemon;
	size_t length;
	char request[MAX_REQUEST_BYTES];
};

static int open_if_ours(const char *name_path)
{
	char name[64] = "", device[64];
	int fd = open(name_path, O_RDONLY | O_CLOEXEC);
	bool ours = fd >= 0 && read(fd, name, sizeof(name) - 1) > 0 && strcmp(name, PORT_NAME) == 0;

	if (fd >= 0)
		close(fd);
	if (!ours || sscanf(name_path, "/sys/class/virtio-ports/%31[^/]", name) != 1)
		return -1;
	snprintf(device, sizeof(device), "/dev/%.31s", name);
	return open(device, O_RDWR | O_NONBLOCK | O_CLOEXEC);
}

/* Ports appear, and get their names, some time after the driver starts. */
static int open_port(void)
{
	int fd = -1;

	for (int waited = 0; fd < 0 && waited < PORT_PATIENCE_MS; waited += RETRY_MS) {
		glob_t found = { 0 };

		glob("/sys/class/virtio-ports/*/name", 0, NULL, &found);
		for (size_t i = 0; fd < 0 && i < found.gl_pathc; i++)
			fd = open_if_ours(found.gl_pathv[i]);
		globfree(&found);
		if (fd < 0)
			poll(NULL, 0, RETRY_MS);
	}
	return fd;
}

static void hang_up(struct relay *relay)
{
	if (relay->daemon >= 0)
		close(relay->daemon);
	relay->daemon = -1;
}

static void forward_request(struct relay *relay)
{
	struct sockaddr_un address = { AF_UNIX, RUN_DIR "/rpc.sock" };
	struct epoll_event event = { .events = EPOLLIN };

	hang_up(relay);
	relay->daemon = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (relay->daemon < 0)
		return;
	/* pvfsd may still be starting. */
	while (connect(relay->daemon, (struct sockaddr *)&address, sizeof(address)))
		poll(NULL, 0, RETRY_MS);
	if (send(relay->daemon, relay->request, relay->length, MSG_NOSIGNAL) < 0 ||
	    epoll_ctl(relay->events, EPOLL_CTL_ADD, relay->daemon, &event))
		hang_up(relay);
}

static void forget_request(struct relay *relay)
{
	explicit_bzero(relay->request, relay->length);
	relay->length = 0;
}

static bool is_whole_object(char *text, size_t length)
{
	void *end = NULL;

	return *text == '{' && spdk_json_parse(text, length, NULL, 0, &end, 0) > 0 &&
	       end == text + length;
}

/* pvfsd itself refuses what is no JSON. */
static void take_bytes(struct relay *relay, char *bytes, size_t count)
{
	/* What came before it is from a client that was cut short. */
	if (is_whole_object(bytes, count) || count > MAX_REQUEST_BYTES - relay->length)
		forget_request(relay);
	for (; !relay->length && count && isspace((unsigned char)*bytes); count--)
		bytes++;
	if (!count)
		return;
	memcpy(relay->request + relay->length, bytes, count);
	relay->length += count;
	if (spdk_json_parse(relay->request, relay->length, NULL, 0, NULL, 0) ==
	    SPDK_JSON_PARSE_INCOMPLETE)
		return;
	forward_request(relay);
	forget_request(relay);
}

static void read_port(struct relay *relay)
{
	char bytes[MAX_REQUEST_BYTES];

	for (ssize_t count; (count = read(relay->port, bytes, sizeof(bytes))) > 0;) {
		take_bytes(relay, bytes, (size_t)count);
		explicit_bzero(bytes, (size_t)count);
	}
}

/* False if the client that asked has gone. One that comes after it begins with a request. */
static bool wait_for_room(const struct relay *relay)
{
	struct pollfd port = { .fd = relay->port, .events = POLLIN | POLLOUT };
	int waited = 0;

	for (; poll(&port, 1, -1) > 0 && port.revents == POLLHUP; waited += RETRY_MS) {
		if (waited >= CLIENT_PATIENCE_MS)
			return false;
		poll(NULL, 0, RETRY_MS);
	}
	if (port.revents != POLLOUT)
		return false;
	port.events = POLLIN;
	return !waited || poll(&port, 1, REQUEST_PATIENCE_MS) == 0;
}

static bool write_port(const struct relay *relay, const char *data, size_t size)
{
	while (size && wait_for_room(relay)) {
		ssize_t count = write(relay->port, data, size);

		if (count < 0 && errno != EAGAIN)
			return false;
		data += count < 0 ? 0 : count;
		size -= count < 0 ? 0 : (size_t)count;
	}
	return size == 0;
}

static void forward_answer(struct relay *relay)
{
	char data[16384];
	ssize_t count = recv(relay->daemon, data, sizeof(data), MSG_DONTWAIT);

	if (count < 0 ? errno != EAGAIN : count == 0 || !write_port(relay, data, (size_t)count))
		hang_up(relay);
}

void *relay_run(void *unused)
{
	static struct relay relay = { .daemon = -1 };
	/* By its edges, since a port without a client is always ready. */
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };

	relay.port = open_port();
	relay.events = epoll_create1(EPOLL_CLOEXEC);
	if (relay.port < 0 || epoll_ctl(relay.events, EPOLL_CTL_ADD, relay.port, &event)) {
		warnx("there is no virtio-serial port named pvfs.rpc, and so no management");
		return NULL;
	}
	while (epoll_wait(relay.events, &event, 1, -1) >= 0 || errno == EINTR) {
		read_port(&relay);
		if (relay.daemon >= 0)
			forward_answer(&relay);
	}
	return NULL;
}

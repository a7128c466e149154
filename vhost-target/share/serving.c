/* SPDX-License-Identifier: BSD-3-Clause */
#include "serving.h"

#include <errno.h>
#include <linux/virtio_fs.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "dax.h"
#include "event.h"
#include "identity.h"
#include "log.h"
#include "mounts.h"
#include "poller.h"
#include "sandbox.h"
#include "server.h"
#include "statistics.h"
#include "subscriptions.h"
#include "uring.h"
#include "versions.h"
#include "watcher.h"

/* Each pins an inode of the host's. */
#define MAX_IDLE_NODES (1U << 18)

static void read_config(void *context, uint8_t *bytes)
{
	struct virtio_fs_config config = { .num_request_queues = VHOST_MAX_QUEUES - 1 };

	/* QEMU's device with a window leaves the count to us, and cannot tell us its own. */
	if (dax_has_window())
		config.num_request_queues = 1;
	if (options.tag)
		memcpy(config.tag, options.tag, strlen(options.tag));
	memcpy(bytes, &config, sizeof(config));
}

static const char *add_memory(void *context, struct guest_region *region, int fd)
{
	return NULL;
}

static void remove_memory(void *context, const struct guest_region *region)
{
}

static int start_queue(void *context, struct vhost_queue *queue)
{
	dax_check_front_end();
	poller_add(queue);
	return 0;
}

static void stop_queue(void *context, struct vhost_queue *queue)
{
	poller_remove(queue);
	versions_detach();
}

static bool admits(void *context, int connection)
{
	return true;
}

/* A guest's nodes mean nothing to another, and QEMU does not reconnect. */
static void set_client(void *context, bool connected, pid_t process)
{
	record->connected = connected;
	say(LEVEL_INFO, connected ? "a client has connected" : "the client has left");
	if (!connected) {
		dax_check_front_end();
		dax_check_files();
		_exit(0);
	}
}

__attribute__((format(printf, 2, 3))) static void complain(void *context, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	say_listed(LEVEL_WARN, format, arguments);
	va_end(arguments);
}

static void must(int rc, const char *what)
{
	errno = -rc;
	if (rc)
		give_up(what);
}

/* What is left of the descriptors is for the rings, and for each thread's work. */
static void start_tables(int root)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	handles_start((unsigned int)(limit.rlim_cur / 8 * 5));
	subscriptions_set_limit((unsigned int)MIN(limit.rlim_cur / 8, options.max_watches));
	must(nodes_start(root, (unsigned int)MIN(limit.rlim_cur / 8, MAX_IDLE_NODES)),
	     options.shared_dir);
}

static void *run_server(void *server)
{
	vhost_server_run(server);
	return NULL;
}

void serve(int listener, int lifeline)
{
	static const struct vhost_device_ops ops = { read_config, add_memory,	  remove_memory,
						     start_queue, stop_queue,	  admits,
						     set_client,  .log = complain };
	static struct vhost_device device = { .ops = &ops, .reads_kicks = true };
	struct vhost_server *server = NULL;
	pthread_t thread;
	sigset_t blocked;

	/* The stock driver leaves its interrupt on until a thread collects the answers. */
	device.features = RING_F_EVENT_INDICES;
	device.kicks = &record->kicks;
	device.window = dax_init();
	/* There is no state to resume from. QEMU 7.1 to 8.0 fail on a config space. */
	device.withheld_protocol_features =
		VHOST_PROTOCOL_F_INFLIGHT | (options.tag ? 0 : VHOST_PROTOCOL_F_CONFIG);
	sigprocmask(SIG_BLOCK, NULL, &blocked);

	struct pollfd endings[] = { { lifeline, POLLIN, 0 },
				    { signalfd(-1, &blocked, 0), POLLIN, 0 } };

	log_start();
	must(poller_init(), "setting up interrupts");

	int rc = uring_start();

	if (rc)
		say(LEVEL_INFO, "no io_uring, so threads will wait for the disk: %s",
		    strerrordesc_np(-rc));
	must(vhost_server_adopt(listener, &device, &server), "the socket");

	int mounts;

	start_tables(sandbox_enter(&mounts));
	must(watcher_init(mounts), "eventfd");
	vhost_event_fd_folder = ".";
	identity_start();
	sandbox_filter_calls();

	must(mounts_start(), "starting threads");
	must(dax_start()	    ?:
		     poller_start() ?:
				      -pthread_create(&thread, NULL, run_server, server),
	     "starting threads");
	say(LEVEL_INFO, "serving %s", options.shared_dir);
	/* Programs that start virtiofsd, such as Kata Containers, wait for these very words. */
	say(LEVEL_INFO, "Waiting for vhost-user socket connection...");
	while (poll(endings, 2, -1) <= 0)
		;
	poller_abandon();
	versions_detach();
	say(LEVEL_INFO, "stopped");
	_exit(0);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "watcher.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#include "clock.h"
#include "event.h"
#include "lifetimes.h"
#include "log.h"
#include "operations.h"
#include "subscriptions.h"
#include "versions.h"

/* Our own writes are reported too. During this pause, the kernel merges those to one file. */
#define BATCH_MS 1

enum { WAKE, MOUNTS, WATCHES, SUBSCRIPTIONS, SOURCES };

static atomic_int sources[SOURCES] = { -1, -1, -1, -1 };

int watcher_init(int mounts_fd)
{
	sources[MOUNTS] = mounts_fd;
	sources[WAKE] = eventfd(0, EFD_CLOEXEC);
	return sources[WAKE] < 0 ? -errno : 0;
}

/* It does nothing that waits for a disk, since a change must reach the guest within 10 ms. */
static void *follow_changes(void *unused)
{
	for (;;) {
		struct pollfd fds[SOURCES];

		for (int i = 0; i < SOURCES; i++)
			fds[i] = (struct pollfd){ sources[i], i == MOUNTS ? POLLPRI : POLLIN, 0 };
		poll(fds, SOURCES, versions_are_attached() ? PVFS_HEARTBEAT_MS : -1);
		if (fds[WAKE].revents)
			vhost_event_drain(fds[WAKE].fd);
		/* A mount hides names with no event, and an unmount removes marks with none. */
		if (fds[MOUNTS].revents)
			watches_remove_all();
		if (fds[WATCHES].revents)
			watches_read_events();
		if (fds[SUBSCRIPTIONS].revents)
			subscriptions_read_events();
		if (watches_are_overdue())
			versions_bump_all(false);
		versions_beat();
		if (fds[WATCHES].revents || fds[SUBSCRIPTIONS].revents)
			poll(NULL, 0, BATCH_MS);
	}
	return NULL;
}

static void *recheck_doubtful_files(void *unused)
{
	for (;;) {
		watches_wait_for_doubtful();
		lifetimes_recheck(clock_ns());
	}
	return NULL;
}

static void start_threads(void)
{
	pthread_t thread;

	/* The mounts have changed since the file was opened, but nothing is watched yet. */
	poll(&(struct pollfd){ sources[MOUNTS], POLLPRI, 0 }, 1, 0);
	errno = pthread_create(&thread, NULL, follow_changes, NULL);
	if (!errno)
		errno = pthread_create(&thread, NULL, recheck_doubtful_files, NULL);
	if (errno)
		give_up("starting threads");
}

/* `group` is a descriptor, or an error. */
static void add_source(int source, int group)
{
	if (group < 0)
		say(LEVEL_WARN,
		    "cannot watch the host's files, so the guest goes by time-outs: fanotify: %s "
		    "(it needs Linux 5.17, and room in fs.fanotify.max_user_groups)",
		    strerrordesc_np(-group));
	else if (atomic_exchange(&sources[source], group) != group)
		eventfd_write(sources[WAKE], 1);
}

int op_attach_table(struct request *request)
{
	static pthread_once_t started = PTHREAD_ONCE_INIT;

	pthread_once(&started, start_threads);
	/* Without word of the mounts, a watch could end unnoticed. */
	if (options.cache == CACHE_AUTO && options.max_watches && sources[MOUNTS] >= 0)
		add_source(WATCHES, watches_start());

	int rc = versions_attach(request->in.data, request->in.data_count);

	eventfd_write(sources[WAKE], 1);
	return rc;
}

int op_subscribe(struct request *request)
{
	struct node *node = request->node;
	int rc = subscriptions_start();

	add_source(SUBSCRIPTIONS, rc);
	if (rc < 0)
		return rc;
	node_hold(node);
	rc = subscriptions_add(node, node->id, node->fd, node->type);
	if (rc <= 0)
		node_put(node);
	/* An earlier change gets no event, so the guest's next look must find it. */
	watches_read_events();
	return rc < 0 ? rc : 0;
}

int op_unsubscribe(struct request *request)
{
	if (subscriptions_remove(request->node, request->node->fd))
		node_put(request->node);
	return 0;
}

int op_read_events(struct request *request)
{
	size_t size = subscriptions_take_events(request->out.bytes, request->in.read.size);

	/* A program that is told of a change must then find it. */
	watches_read_events();
	return (int)size;
}

void watcher_reset(void)
{
	versions_reset();
	watches_remove_all();
	subscriptions_remove_all(node_put);
}

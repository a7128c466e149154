/* SPDX-License-Identifier: BSD-3-Clause */
#include "mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "clock.h"

#define MAX_MOUNTS 1024
#define PERIOD_MS 1000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct top {
	uint64_t mount, device;
	uint64_t node; /* not held, which would keep the mount busy; 0 for a free place */
} tops[MAX_MOUNTS];
static unsigned int count;
static bool missed_some;

static void *close_unused_mounts(void *unused)
{
	for (;;) {
		nodes_wait_for_idle_mount();
		poll(NULL, 0, PERIOD_MS);
		nodes_close_unused_mounts();
	}
	return NULL;
}

int mounts_start(void)
{
	pthread_t thread;

	return -pthread_create(&thread, NULL, close_unused_mounts, NULL);
}

void mounts_note(const struct node *top)
{
	struct top *place = NULL;

	pthread_mutex_lock(&lock);
	for (struct top *known = tops; known < tops + count; known++) {
		if (known->mount == top->key.mount && known->device == top->key.device) {
			place = known;
			break;
		}
		if (!known->node)
			place = known;
	}
	if (!place && count < MAX_MOUNTS)
		place = &tops[count++];
	if (place)
		*place = (struct top){ top->key.mount, top->key.device, top->id };
	missed_some |= !place;
	pthread_mutex_unlock(&lock);
}

void mounts_forget(void)
{
	pthread_mutex_lock(&lock);
	count = 0;
	missed_some = false;
	pthread_mutex_unlock(&lock);
}

static int sync_one(const struct node *node)
{
	/* A single file can be mounted too. */
	if (node->type != S_IFDIR && node->type != S_IFREG)
		return 0;

	int fd = open(fd_path(node->fd).text, O_RDONLY | O_CLOEXEC);
	int rc = fd < 0 || syncfs(fd) ? -errno : 0;

	if (fd >= 0)
		close(fd);
	return rc;
}

/* It takes every file system of the host, so a guest gets at most one each period. */
static void sync_host(void)
{
	static uint64_t next_ns;
	uint64_t now_ns = clock_ns();

	if (now_ns < next_ns)
		poll(NULL, 0, (int)((next_ns - now_ns) / NS_PER_MS));
	sync();
	next_ns = clock_ns() + PERIOD_MS * NS_PER_MS;
}

int mounts_sync(const struct node *directory)
{
	/* Else one could return while another still syncs a mount that it has struck off. */
	static pthread_mutex_t syncing = PTHREAD_MUTEX_INITIALIZER;
	int rc = sync_one(directory);

	pthread_mutex_lock(&syncing);
	pthread_mutex_lock(&lock);

	bool syncs_host = missed_some;

	for (unsigned int i = 0; i < count; i++) {
		uint64_t id = tops[i].node;
		struct node *top;

		if (!id)
			continue;
		pthread_mutex_unlock(&lock);
		/* It may have been unmounted, but just as well moved, or forgotten by the guest. */
		bool is_reached = node_get(id, &top) == 0;

		if (is_reached) {
			int result = sync_one(top);

			node_put(top);
			rc = rc ?: result;
		}
		pthread_mutex_lock(&lock);
		syncs_host |= !is_reached;
		/* The guest can write there again only after a lookup, which notes it anew. */
		if (!is_reached && tops[i].node == id)
			tops[i] = (struct top){ 0 };
	}
	pthread_mutex_unlock(&lock);
	if (syncs_host)
		sync_host();
	pthread_mutex_unlock(&syncing);
	return rc;
}

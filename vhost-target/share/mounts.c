/* SPDX-License-Identifier: BSD-3-Clause */
#include "mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#define MAX_MOUNTS 64

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct node *tops[MAX_MOUNTS]; /* held */
static unsigned int count;
static bool missed_some;

void mounts_note(struct node *top)
{
	unsigned int place = 0;

	pthread_mutex_lock(&lock);
	while (place < count && tops[place]->key.device != top->key.device)
		place++;
	missed_some |= place == MAX_MOUNTS;
	if (place == count && place < MAX_MOUNTS) {
		node_hold(top);
		tops[count++] = top;
	}
	pthread_mutex_unlock(&lock);
}

void mounts_forget(void)
{
	pthread_mutex_lock(&lock);
	while (count)
		node_put(tops[--count]);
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

int mounts_sync(const struct node *directory)
{
	int rc = sync_one(directory);

	pthread_mutex_lock(&lock);
	for (unsigned int i = 0; i < count; i++) {
		struct node *top = tops[i];

		node_hold(top);
		pthread_mutex_unlock(&lock);

		int result = sync_one(top);

		node_put(top);
		rc = rc ?: result;
		pthread_mutex_lock(&lock);
	}
	rc = rc ?: missed_some ? -EIO : 0;
	pthread_mutex_unlock(&lock);
	return rc;
}

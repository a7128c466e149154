/* SPDX-License-Identifier: BSD-3-Clause */
#include "handles.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "locks.h"
#include "table.h"

/* Its own, and its node's. */
#define DESCRIPTORS_EACH 2

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct table table = { .most = UINT32_MAX };
static atomic_long allowance;
static _Atomic uint32_t count;

void handles_start(unsigned int descriptors)
{
	allowance = descriptors;
}

bool descriptors_take(unsigned int wanted)
{
	if (atomic_fetch_sub(&allowance, wanted) >= wanted)
		return true;
	allowance += wanted;
	return false;
}

void descriptors_give_back(unsigned int taken)
{
	allowance += taken;
}

int handle_add(struct node *node, int fd, int flags, uint32_t opener, uint64_t *id)
{
	struct handle *handle = malloc(sizeof(*handle));

	if (!handle || !descriptors_take(DESCRIPTORS_EACH)) {
		free(handle);
		close(fd);
		return -ENFILE;
	}
	*handle = (struct handle){ .fd = fd,
				   .flags = flags,
				   .node = node,
				   .opener = opener,
				   .references = 1,
				   .listing = PTHREAD_MUTEX_INITIALIZER };
	node_hold(node);

	pthread_mutex_lock(&lock);
	*id = handle->id = table_add(&table, handle);
	count = table.count;
	pthread_mutex_unlock(&lock);
	if (*id)
		return 0;
	handle_put(handle);
	return -ENOMEM;
}

struct handle *handle_get(uint64_t id)
{
	pthread_mutex_lock(&lock);

	struct handle *handle = table_find(&table, id);

	if (handle)
		handle->references++;
	pthread_mutex_unlock(&lock);
	return handle;
}

void handle_put(struct handle *handle)
{
	if (--handle->references)
		return;
	locks_drop_handle(handle);
	close(handle->fd);
	node_put(handle->node);
	descriptors_give_back(DESCRIPTORS_EACH);
	free(handle);
}

static void close_and_unlock(struct handle *handle)
{
	if (handle)
		table_remove(&table, handle->id);
	count = table.count;
	pthread_mutex_unlock(&lock);
	if (handle)
		handle_put(handle);
}

void handle_close(uint64_t id)
{
	pthread_mutex_lock(&lock);
	close_and_unlock(table_find(&table, id));
}

void handles_close_all(void)
{
	pthread_mutex_lock(&lock);
	for (uint32_t i = 0; i < table.used; i++) {
		close_and_unlock(table.slots[i].item);
		pthread_mutex_lock(&lock);
	}
	pthread_mutex_unlock(&lock);
}

uint32_t handles_count(void)
{
	return count;
}

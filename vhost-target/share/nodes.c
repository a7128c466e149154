/* SPDX-License-Identifier: BSD-3-Clause */
/* How long each node lives, and for how long it keeps its descriptor. */
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

#include "mount_use.h"
#include "nodes_private.h"
#include "table.h"

TAILQ_HEAD(node_list, node);

pthread_mutex_t nodes_lock = PTHREAD_MUTEX_INITIALIZER;
static struct table table = { .most = SHARE_MAX_NODES };
static void *by_key;
static struct node *root;
static struct node_list idle = TAILQ_HEAD_INITIALIZER(idle); /* with a descriptor, oldest first */
static unsigned int idle_count, idle_limit;
static struct node_list dead = TAILQ_HEAD_INITIALIZER(dead);
static _Atomic uint32_t count;
static pthread_cond_t mount_released = PTHREAD_COND_INITIALIZER;

int node_status(const struct node *node, struct statx *status)
{
	return file_status(node->fd, "", status);
}

struct node *node_find(const struct statx *status)
{
	struct file_key key = file_key_of(status);
	struct node **found = (struct node **)tfind(&key, &by_key, file_key_compare);

	return found ? *found : NULL;
}

struct node *node_find_by_id(uint64_t id)
{
	return table_find(&table, id);
}

void node_unindex(struct node *node)
{
	if (node->indexed)
		tdelete(node, &by_key, file_key_compare);
	node->indexed = false;
}

static void set_idle(struct node *node, bool is_idle)
{
	if (node->fd < 0)
		return;
	if (is_idle)
		TAILQ_INSERT_TAIL(&idle, node, link);
	else
		TAILQ_REMOVE(&idle, node, link);
	idle_count += is_idle ? 1 : -1;
	if (node->mount)
		node->mount->idle += is_idle ? 1 : -1;
}

void node_unreference(struct node *node)
{
	for (; node && --node->references == 0; node = node->parent) {
		set_idle(node, false);
		mount_use_put(node->mount);
		node_unindex(node);
		table_remove(&table, node->id);
		count = table.count;
		TAILQ_INSERT_TAIL(&dead, node, link);
	}
}

void node_add_hold(struct node *node)
{
	node->references++;
	if (node->mount)
		node->mount->holds++;
	if (node->holds++ == 0)
		set_idle(node, false);
}

void node_drop_hold(struct node *node)
{
	if (--node->holds == 0)
		set_idle(node, true);
	if (node->mount && --node->mount->holds == 0)
		pthread_cond_signal(&mount_released);
	node_unreference(node);
}

void node_use(struct node *node)
{
	node_add_hold(node);
	if (node->mount)
		node->mount->was_used = true;
}

/* Drops the lock for a while. Returns the descriptor to close, or -1. */
static int evict(struct node *node)
{
	struct statx status = { 0 };
	int fd = -1;

	node_add_hold(node);
	pthread_mutex_unlock(&nodes_lock);

	bool is_nameless = node_status(node, &status) == 0 && status.stx_nlink == 0;
	uint64_t fingerprint = file_fingerprint(node->fd, &status);

	pthread_mutex_lock(&nodes_lock);
	/* Without a name it could never be found again, so it gets one more round. */
	if (is_nameless && !node->spared) {
		node->spared = true;
	} else if (node->holds == 1) {
		node->fingerprint = fingerprint;
		fd = node->fd;
		node->fd = -1;
	}
	node_drop_hold(node);
	return fd;
}

/* One that the guest has removed could not be found again, and it forgets that when it is done. */
static bool keeps_unused_mount_busy(const struct node *node)
{
	bool is_removed = !node->looked_up_ns && (node->type == S_IFDIR || node->links <= 1);

	return mount_use_is_over(node->mount) && !is_removed;
}

/* Closing may take long: it frees the blocks of a file that was removed. */
static void close_and_unlock(bool closes_mounts)
{
	for (;;) {
		struct node *node = TAILQ_FIRST(&dead), *oldest = TAILQ_FIRST(&idle);
		int fd;

		if (node) {
			TAILQ_REMOVE(&dead, node, link);
			fd = node->fd;
		} else if (oldest && (idle_count > idle_limit ||
				      (closes_mounts && keeps_unused_mount_busy(oldest)))) {
			fd = evict(oldest);
		} else {
			break;
		}
		pthread_mutex_unlock(&nodes_lock);
		if (node) {
			watches_remove(&node->watch, fd);
			free(node->name);
			free(node);
		}
		if (fd >= 0)
			close(fd);
		pthread_mutex_lock(&nodes_lock);
	}
	pthread_mutex_unlock(&nodes_lock);
}

void nodes_tidy_and_unlock(void)
{
	close_and_unlock(false);
}

struct node *node_make(const struct statx *status)
{
	struct node *node = malloc(sizeof(*node));

	if (!node)
		return NULL;
	*node = (struct node){ .key = file_key_of(status),
			       .type = status->stx_mode & S_IFMT,
			       .fd = -1 };
	node->id = table_add(&table, node);
	node->indexed = node->id && tsearch(node, &by_key, file_key_compare);
	if (node->indexed) {
		if (root && node->key.mount != root->key.mount)
			node->mount = mount_use_get(node->key.mount);
		count = table.count;
		return node;
	}
	if (node->id)
		table_remove(&table, node->id);
	free(node);
	return NULL;
}

void node_give_descriptor(struct node *node, int *fd)
{
	if (node->fd >= 0)
		return;
	node->fd = *fd;
	node->is_readable = false;
	*fd = -1;
	if (!node->holds)
		set_idle(node, true);
}

void node_hold(struct node *held)
{
	pthread_mutex_lock(&nodes_lock);
	node_add_hold(held);
	pthread_mutex_unlock(&nodes_lock);
}

void node_put(struct node *node)
{
	pthread_mutex_lock(&nodes_lock);
	node_drop_hold(node);
	nodes_tidy_and_unlock();
}

void node_put_and_close(struct node *node)
{
	int fd = -1;

	pthread_mutex_lock(&nodes_lock);
	/* The guest forgets one that it has removed itself, as soon as it is done with it. */
	if (node->holds == 1 && node->looked_up_ns) {
		fd = node->fd;
		node->fd = -1;
		node_unindex(node);
	}
	node_drop_hold(node);
	nodes_tidy_and_unlock();
	if (fd >= 0)
		close(fd);
}

static void forget(struct node *node, uint64_t lookups)
{
	if (!node || !node->lookups)
		return;
	node->lookups -= lookups < node->lookups ? lookups : node->lookups;
	if (!node->lookups)
		node_unreference(node);
}

void node_forget(uint64_t id, uint64_t lookups)
{
	pthread_mutex_lock(&nodes_lock);
	forget(table_find(&table, id), lookups);
	pthread_mutex_unlock(&nodes_lock);
}

void nodes_tidy(void)
{
	pthread_mutex_lock(&nodes_lock);
	nodes_tidy_and_unlock();
}

void nodes_forget_all(void)
{
	pthread_mutex_lock(&nodes_lock);
	for (uint32_t i = 0; i < table.used; i++)
		forget(table.slots[i].item, UINT64_MAX);
	nodes_tidy_and_unlock();
}

void nodes_wait_for_idle_mount(void)
{
	pthread_mutex_lock(&nodes_lock);
	while (!mount_use_end_period())
		pthread_cond_wait(&mount_released, &nodes_lock);
	pthread_mutex_unlock(&nodes_lock);
}

void nodes_close_unused_mounts(void)
{
	pthread_mutex_lock(&nodes_lock);
	for (struct node *node = mount_use_any_is_over() ? TAILQ_FIRST(&idle) : NULL, *next; node;
	     node = next) {
		next = TAILQ_NEXT(node, link);
		if (!keeps_unused_mount_busy(node))
			continue;
		TAILQ_REMOVE(&idle, node, link);
		TAILQ_INSERT_HEAD(&idle, node, link);
	}
	close_and_unlock(true);
}

int nodes_start(int root_fd, unsigned int most_idle)
{
	struct statx status;

	idle_limit = most_idle;
	/* The first node is FUSE_ROOT_ID, and stays held. */
	return node_adopt(NULL, NULL, root_fd, &status, &root);
}

const struct node *nodes_root(void)
{
	return root;
}

uint32_t nodes_count(void)
{
	return count;
}

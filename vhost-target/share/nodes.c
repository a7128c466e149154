/* SPDX-License-Identifier: BSD-3-Clause */
#include "nodes.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "mount_use.h"
#include "table.h"

/* A path has no more parts than this. */
#define MAX_DEPTH (PATH_MAX / 2)

TAILQ_HEAD(node_list, node);

/* Never held over a system call, any of which may take long. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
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

static struct node *find(const struct statx *status)
{
	struct file_key key = file_key_of(status);
	struct node **found = (struct node **)tfind(&key, &by_key, file_key_compare);

	return found ? *found : NULL;
}

static void unindex(struct node *node)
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

static void unreference(struct node *node)
{
	for (; node && --node->references == 0; node = node->parent) {
		set_idle(node, false);
		mount_use_put(node->mount);
		unindex(node);
		table_remove(&table, node->id);
		count = table.count;
		TAILQ_INSERT_TAIL(&dead, node, link);
	}
}

static void hold(struct node *node)
{
	node->references++;
	if (node->mount)
		node->mount->holds++;
	if (node->holds++ == 0)
		set_idle(node, false);
}

static void release(struct node *node)
{
	if (--node->holds == 0)
		set_idle(node, true);
	if (node->mount && --node->mount->holds == 0)
		pthread_cond_signal(&mount_released);
	unreference(node);
}

/* For the guest's sake, and not to close it. */
static void use(struct node *node)
{
	hold(node);
	if (node->mount)
		node->mount->was_used = true;
}

/* Drops the lock for a while. Returns the descriptor to close, or -1. */
static int evict(struct node *node)
{
	struct statx status = { 0 };
	int fd = -1;

	hold(node);
	pthread_mutex_unlock(&lock);

	bool is_nameless = node_status(node, &status) == 0 && status.stx_nlink == 0;
	uint64_t fingerprint = file_fingerprint(node->fd, &status);

	pthread_mutex_lock(&lock);
	/* Without a name it could never be found again, so it gets one more round. */
	if (is_nameless && !node->spared) {
		node->spared = true;
	} else if (node->holds == 1) {
		node->fingerprint = fingerprint;
		fd = node->fd;
		node->fd = -1;
	}
	release(node);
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
		struct node *node = TAILQ_FIRST(&dead);
		int fd;

		if (node) {
			TAILQ_REMOVE(&dead, node, link);
			fd = node->fd;
			free(node->name);
			free(node);
		} else if (idle_count > idle_limit ||
			   (closes_mounts && idle_count &&
			    keeps_unused_mount_busy(TAILQ_FIRST(&idle)))) {
			fd = evict(TAILQ_FIRST(&idle));
		} else {
			break;
		}
		pthread_mutex_unlock(&lock);
		if (fd >= 0)
			close(fd);
		pthread_mutex_lock(&lock);
	}
	pthread_mutex_unlock(&lock);
}

static void tidy_and_unlock(void)
{
	close_and_unlock(false);
}

/* The host's renames can make a directory seem to lie in itself. */
static bool would_loop(const struct node *node, const struct node *parent)
{
	if (node->type != S_IFDIR || node->references == node->holds + (node->lookups > 0))
		return node == parent;
	for (int depth = 0; parent && parent != node && depth < MAX_DEPTH; depth++)
		parent = parent->parent;
	return parent != NULL;
}

static void set_name(struct node *node, struct node *parent, const char *name)
{
	if (!name || node == root || (node->parent == parent && strcmp(node->name, name) == 0) ||
	    would_loop(node, parent))
		return;

	char *copy = strdup(name);

	if (!copy)
		return;
	parent->references++;
	unreference(node->parent);
	free(node->name);
	node->parent = parent;
	node->name = copy;
}

static void count_lookup(struct node *node, struct node *parent, const char *name,
			 const struct statx *status)
{
	node->looked_up_ns = name ? clock_ns() : 0;
	node->links = status->stx_nlink;
	use(node);
	node->references += node->lookups++ == 0;
	set_name(node, parent, name);
}

static struct node *make_node(const struct statx *status)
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

static void give_descriptor(struct node *node, int *fd)
{
	if (node->fd >= 0)
		return;
	node->fd = *fd;
	*fd = -1;
	if (!node->holds)
		set_idle(node, true);
}

static bool is_same_file(const struct node *closed, const struct statx *status,
			 uint64_t fingerprint)
{
	struct file_key key = file_key_of(status);

	return file_key_compare(&key, &closed->key) == 0 && fingerprint == closed->fingerprint &&
	       (status->stx_mode & S_IFMT) == closed->type;
}

int node_adopt(struct node *parent, const char *name, int fd, struct statx *status,
	       struct node **out)
{
	int rc = file_status(fd, "", status);

	if (rc) {
		close(fd);
		return rc;
	}
	pthread_mutex_lock(&lock);

	struct node *node = find(status);

	if (node && node->fd < 0) {
		pthread_mutex_unlock(&lock);

		uint64_t fingerprint = file_fingerprint(fd, status);

		pthread_mutex_lock(&lock);
		node = find(status);
		if (node && node->fd < 0 && !is_same_file(node, status, fingerprint)) {
			unindex(node);
			node = NULL;
		}
	}
	*out = node = node ?: make_node(status);
	if (node) {
		count_lookup(node, parent, name, status);
		give_descriptor(node, &fd);
	}
	tidy_and_unlock();
	if (fd >= 0)
		close(fd);
	return *out ? 0 : -ENFILE;
}

static int open_path(const struct node *parent, const char *name)
{
	int fd = openat(parent->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

int node_look_up(struct node *parent, const char *name, struct statx *status, struct node **out)
{
	int rc = file_status(parent->fd, name, status);

	if (rc)
		return rc;

	/* A descriptor keeps the inode's number from being given to another file. */
	pthread_mutex_lock(&lock);
	*out = find(status);

	bool is_open = *out && (*out)->fd >= 0;

	if (is_open)
		count_lookup(*out, parent, name, status);
	tidy_and_unlock();
	if (is_open)
		return 0;

	int fd = open_path(parent, name);

	return fd < 0 ? fd : node_adopt(parent, name, fd, status, out);
}

void node_note_name(struct node *parent, const char *name)
{
	struct statx status;

	if (file_status(parent->fd, name, &status))
		return;
	pthread_mutex_lock(&lock);

	struct node *node = find(&status);

	if (node)
		set_name(node, parent, name);
	tidy_and_unlock();
}

void node_note_removal(struct node *parent, const char *name)
{
	struct statx status;

	if (file_status(parent->fd, name, &status))
		return;
	pthread_mutex_lock(&lock);

	struct node *node = find(&status);

	if (node && node->parent == parent && strcmp(node->name, name) == 0)
		node->looked_up_ns = 0;
	else if (node && node->links)
		node->links--;
	pthread_mutex_unlock(&lock);
}

/* Opens a node whose parent is open. Drops the lock for a while. */
static int reopen(struct node *node)
{
	struct node *parent = node->parent;
	char name[NAME_MAX + 1];
	struct statx status;

	snprintf(name, sizeof(name), "%s", node->name);
	hold(parent);
	node->references++;
	pthread_mutex_unlock(&lock);

	int fd = open_path(parent, name);
	int rc = fd < 0 ? fd : file_status(fd, "", &status);
	uint64_t fingerprint = rc ? 0 : file_fingerprint(fd, &status);

	pthread_mutex_lock(&lock);
	if (!rc && node->indexed && is_same_file(node, &status, fingerprint))
		give_descriptor(node, &fd);
	/* If the guest has renamed it meanwhile, the caller tries the new name. */
	if (node->fd >= 0 || node->parent != parent || strcmp(name, node->name) != 0)
		rc = 0;
	else if (!rc || rc == -ENOENT || rc == -ENOTDIR)
		rc = -ESTALE;
	unreference(node);
	release(parent);
	if (fd >= 0) {
		pthread_mutex_unlock(&lock);
		close(fd);
		pthread_mutex_lock(&lock);
	}
	return rc;
}

static int open_from_the_top(struct node *node)
{
	for (int round = 0; node->fd < 0; round++) {
		struct node *top = node;

		for (int depth = 0; top->parent && top->parent->fd < 0 && depth < MAX_DEPTH;
		     depth++)
			top = top->parent;
		if (!top->parent || top->parent->fd < 0 || round == 2 * MAX_DEPTH)
			return -ESTALE;

		int rc = reopen(top);

		if (rc)
			return rc;
	}
	return 0;
}

int node_get(uint64_t id, struct node **out)
{
	pthread_mutex_lock(&lock);

	struct node *node = table_find(&table, id);
	int rc = -ESTALE;

	if (node) {
		use(node);
		rc = open_from_the_top(node);
		if (rc)
			release(node);
	}
	*out = rc ? NULL : node;
	tidy_and_unlock();
	return rc;
}

/* The node and its parent are held. Drops the lock for a while. */
static bool has_left_name(const struct node *node, struct node *parent)
{
	/* The guest may have come by another hard link than the one that we know. */
	uint32_t links = node->type == S_IFREG ? node->links : 0;
	char name[NAME_MAX + 1];
	struct statx status;

	snprintf(name, sizeof(name), "%s", node->name);
	if (open_from_the_top(parent))
		return true;
	pthread_mutex_unlock(&lock);

	int rc = file_status(parent->fd, name, &status);

	pthread_mutex_lock(&lock);
	return rc ? rc == -ENOENT : find(&status) != node || status.stx_nlink < links;
}

bool node_has_moved(struct node *node, uint64_t since_ns, bool ancestors_too)
{
	int levels = ancestors_too ? MAX_DEPTH : 1;
	bool moved = false;

	pthread_mutex_lock(&lock);
	hold(node);
	for (; levels && node->parent && !moved; levels--) {
		struct node *parent = node->parent;

		hold(parent);
		moved = node->looked_up_ns > since_ns && has_left_name(node, parent);
		release(node);
		node = parent;
	}
	release(node);
	tidy_and_unlock();
	return moved;
}

void node_hold(struct node *held)
{
	pthread_mutex_lock(&lock);
	hold(held);
	pthread_mutex_unlock(&lock);
}

void node_put(struct node *node)
{
	pthread_mutex_lock(&lock);
	release(node);
	tidy_and_unlock();
}

static void forget(struct node *node, uint64_t lookups)
{
	if (!node || !node->lookups)
		return;
	node->lookups -= lookups < node->lookups ? lookups : node->lookups;
	if (!node->lookups)
		unreference(node);
}

void node_forget(uint64_t id, uint64_t lookups)
{
	pthread_mutex_lock(&lock);
	forget(table_find(&table, id), lookups);
	pthread_mutex_unlock(&lock);
}

void nodes_tidy(void)
{
	pthread_mutex_lock(&lock);
	tidy_and_unlock();
}

void nodes_forget_all(void)
{
	pthread_mutex_lock(&lock);
	for (uint32_t i = 0; i < table.used; i++)
		forget(table.slots[i].item, UINT64_MAX);
	tidy_and_unlock();
}

void nodes_wait_for_idle_mount(void)
{
	pthread_mutex_lock(&lock);
	while (!mount_use_end_period())
		pthread_cond_wait(&mount_released, &lock);
	pthread_mutex_unlock(&lock);
}

void nodes_close_unused_mounts(void)
{
	pthread_mutex_lock(&lock);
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

/* SPDX-License-Identifier: BSD-3-Clause */
/* From a name or an id to a node that has its descriptor. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "nodes_private.h"

static void count_lookup(struct node *node, struct node *parent, const char *name,
			 const struct statx *status)
{
	node->looked_up_ns = name ? clock_ns() : 0;
	node->links = status->stx_nlink;
	node_use(node);
	node->references += node->lookups++ == 0;
	node_set_name(node, parent, name);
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
	pthread_mutex_lock(&nodes_lock);

	struct node *node = node_find(status);

	if (node && node->fd < 0) {
		pthread_mutex_unlock(&nodes_lock);

		uint64_t fingerprint = file_fingerprint(fd, status);

		pthread_mutex_lock(&nodes_lock);
		node = node_find(status);
		if (node && node->fd < 0 && !is_same_file(node, status, fingerprint)) {
			node_unindex(node);
			node = NULL;
		}
	}
	*out = node = node ?: node_make(status);
	if (node) {
		count_lookup(node, parent, name, status);
		node_give_descriptor(node, &fd);
	}
	nodes_tidy_and_unlock();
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
	pthread_mutex_lock(&nodes_lock);
	*out = node_find(status);

	bool is_open = *out && (*out)->fd >= 0;

	if (is_open)
		count_lookup(*out, parent, name, status);
	nodes_tidy_and_unlock();
	if (is_open)
		return 0;

	int fd = open_path(parent, name);

	return fd < 0 ? fd : node_adopt(parent, name, fd, status, out);
}

/* Opens a node whose parent is open. Drops the lock for a while. */
static int reopen(struct node *node)
{
	struct node *parent = node->parent;
	char name[NAME_MAX + 1];
	struct statx status;

	snprintf(name, sizeof(name), "%s", node->name);
	node_add_hold(parent);
	node->references++;
	pthread_mutex_unlock(&nodes_lock);

	int fd = open_path(parent, name);
	int rc = fd < 0 ? fd : file_status(fd, "", &status);
	uint64_t fingerprint = rc ? 0 : file_fingerprint(fd, &status);

	pthread_mutex_lock(&nodes_lock);
	if (!rc && node->indexed && is_same_file(node, &status, fingerprint))
		node_give_descriptor(node, &fd);
	/* If the guest has renamed it meanwhile, the caller tries the new name. */
	if (node->fd >= 0 || node->parent != parent || strcmp(name, node->name) != 0)
		rc = 0;
	else if (!rc || rc == -ENOENT || rc == -ENOTDIR)
		rc = -ESTALE;
	node_unreference(node);
	node_drop_hold(parent);
	if (fd >= 0) {
		pthread_mutex_unlock(&nodes_lock);
		close(fd);
		pthread_mutex_lock(&nodes_lock);
	}
	return rc;
}

int node_open_from_the_top(struct node *node)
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
	pthread_mutex_lock(&nodes_lock);

	struct node *node = node_find_by_id(id);
	int rc = -ESTALE;

	if (node) {
		node_use(node);
		rc = node_open_from_the_top(node);
		if (rc)
			node_drop_hold(node);
	}
	*out = rc ? NULL : node;
	nodes_tidy_and_unlock();
	return rc;
}

struct node *node_get_quietly(uint64_t id)
{
	pthread_mutex_lock(&nodes_lock);

	struct node *node = node_find_by_id(id);

	if (node) {
		node_add_hold(node);
		if (node->fd < 0 && (node->mount || node_open_from_the_top(node))) {
			node_drop_hold(node);
			node = NULL;
		}
	}
	nodes_tidy_and_unlock();
	return node;
}

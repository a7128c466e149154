/* SPDX-License-Identifier: BSD-3-Clause */
/* The parent and the name by which each node was last reached, and whether those still hold. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "nodes_private.h"

/* The host's renames can make a directory seem to lie in itself. */
static bool would_loop(const struct node *node, const struct node *parent)
{
	if (node->type != S_IFDIR || node->references == node->holds + (node->lookups > 0))
		return node == parent;
	for (int depth = 0; parent && parent != node && depth < MAX_DEPTH; depth++)
		parent = parent->parent;
	return parent != NULL;
}

void node_set_name(struct node *node, struct node *parent, const char *name)
{
	if (!name || node == nodes_root() ||
	    (node->parent == parent && strcmp(node->name, name) == 0) || would_loop(node, parent))
		return;

	char *copy = strdup(name);

	if (!copy)
		return;
	parent->references++;
	node_unreference(node->parent);
	free(node->name);
	node->parent = parent;
	node->name = copy;
}

void node_note_name(struct node *parent, const char *name)
{
	struct statx status;

	if (file_status(parent->fd, name, &status))
		return;
	pthread_mutex_lock(&nodes_lock);

	struct node *node = node_find(&status);

	if (node)
		node_set_name(node, parent, name);
	nodes_tidy_and_unlock();
}

void node_note_removal(struct node *parent, const char *name)
{
	struct statx status;

	if (file_status(parent->fd, name, &status))
		return;
	pthread_mutex_lock(&nodes_lock);

	struct node *node = node_find(&status);

	if (node && node->parent == parent && strcmp(node->name, name) == 0)
		node->looked_up_ns = 0;
	else if (node && node->links)
		node->links--;
	pthread_mutex_unlock(&nodes_lock);
}

/* The node and its parent are held. Drops the lock for a while. */
static bool has_left_name(const struct node *node, struct node *parent)
{
	/* The guest may have come by another hard link than the one that we know. */
	uint32_t links = node->type == S_IFREG ? node->links : 0;
	char name[NAME_MAX + 1];
	struct statx status;

	snprintf(name, sizeof(name), "%s", node->name);
	if (node_open_from_the_top(parent))
		return true;
	pthread_mutex_unlock(&nodes_lock);

	int rc = file_status(parent->fd, name, &status);

	pthread_mutex_lock(&nodes_lock);
	return rc ? rc == -ENOENT : node_find(&status) != node || status.stx_nlink < links;
}

bool node_has_moved(struct node *node, uint64_t since_ns, bool ancestors_too)
{
	int levels = ancestors_too ? MAX_DEPTH : 1;
	bool moved = false;

	pthread_mutex_lock(&nodes_lock);
	node_add_hold(node);
	for (; levels && node->parent && !moved; levels--) {
		struct node *parent = node->parent;

		node_add_hold(parent);
		moved = node->looked_up_ns > since_ns && has_left_name(node, parent);
		node_drop_hold(node);
		node = parent;
	}
	node_drop_hold(node);
	nodes_tidy_and_unlock();
	return moved;
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "tree.h"

#include <stdlib.h>
#include <string.h>

#define SAVED_CHILD_BYTES sizeof(uint32_t)

static size_t node_bytes(unsigned int height)
{
	return offsetof(struct node, children) + (height ? BRANCH_CHILDREN : 1) * sizeof(void *);
}

static void retire(struct forest *forest, void *memory, size_t bytes)
{
	ARRAY_APPEND(forest->retired, memory);
	forest->retired_bytes += bytes;
}

static struct node *new_node(struct forest *forest, unsigned int height)
{
	struct node *node = memory_allocate(node_bytes(height));

	node->references = 1;
	node->height = (uint8_t)height;
	forest->saved_bytes += SAVED_NODE_BYTES;
	return node;
}

static void swap_extents(struct forest *forest, struct node *leaf, struct extent_list *extents)
{
	struct extent_list *old = atomic_exchange(&leaf->extents, extents);

	if (extents)
		forest->saved_bytes += extents->count * sizeof(struct extent);
	if (old) {
		forest->saved_bytes -= old->count * sizeof(struct extent);
		retire(forest, old, extents_bytes(old->count));
	}
}

/* It has no children or extents left. */
static void retire_node(struct forest *forest, struct node *node)
{
	forest->saved_bytes -= SAVED_NODE_BYTES;
	retire(forest, node, node_bytes(node->height));
}

static void for_each_place(struct space *space, const struct extent_list *extents,
			   void (*act)(struct space *, struct place_run))
{
	struct extent_walk walk = extents_walk(extents, 0, CLUSTERS_PER_LEAF - 1);

	while (extents_next(&walk)) {
		if (!walk.repeats_place)
			act(space, walk.places);
	}
}

struct node *node_new_leaf(struct forest *forest, struct extent_list *extents)
{
	struct node *leaf = new_node(forest, 0);

	swap_extents(forest, leaf, extents);
	for_each_place(&forest->space, extents, space_hold);
	return leaf;
}

struct node *node_new_branch(struct forest *forest, unsigned int height)
{
	return new_node(forest, height);
}

void node_add_child(struct forest *forest, struct node *branch, unsigned int slot,
		    struct node *child)
{
	node_children(branch)[slot] = child;
	branch->child_count++;
	forest->saved_bytes += SAVED_CHILD_BYTES;
}

static void remove_child(struct forest *forest, struct node *branch, unsigned int slot)
{
	node_children(branch)[slot] = NULL;
	branch->child_count--;
	forest->saved_bytes -= SAVED_CHILD_BYTES;
}

static bool refers_to(const struct extent_list *extents, unsigned int cluster, uint64_t place)
{
	for (struct extent_walk walk = extents_walk(extents, cluster, cluster);
	     extents_next(&walk);) {
		if (walk.places.first == place)
			return true;
	}
	return false;
}

static void drop(struct forest *forest, struct place_run run)
{
	forest->dropped_unshared += space_count_unshared(&forest->space, run);
	ARRAY_APPEND(forest->dropped, run);
}

void node_set_extents(struct forest *forest, struct node *leaf, struct extent_list *extents,
		      unsigned int first, unsigned int last)
{
	const struct extent_list *old = leaf->extents;
	struct extent_walk walk;

	/* A place that a changed cluster keeps must not look shared until the drop is released. */
	for (walk = extents_walk(extents, first, last); extents_next(&walk);) {
		if (!walk.repeats_place &&
		    !(first == last && refers_to(old, first, walk.places.first)))
			space_hold(&forest->space, walk.places);
	}
	for (walk = extents_walk(old, first, last); extents_next(&walk);) {
		if (!walk.repeats_place &&
		    !(first == last && refers_to(extents, first, walk.places.first)))
			drop(forest, walk.places);
	}
	swap_extents(forest, leaf, extents);
}

static struct node *copy_node(struct forest *forest, struct node *node)
{
	struct node *copy;

	if (node->height) {
		copy = node_new_branch(forest, node->height);
		for (unsigned int slot = 0; slot < BRANCH_CHILDREN; slot++) {
			struct node *child = node_children(node)[slot];

			if (child) {
				child->references++;
				node_add_child(forest, copy, slot, child);
			}
		}
	} else {
		const struct extent_list *extents = node->extents;
		size_t bytes = extents_bytes(extents->count);

		copy = node_new_leaf(forest, memcpy(memory_resize(NULL, bytes), extents, bytes));
	}
	/* A checkpoint that has the original has an earlier state of the copy, which will do. */
	copy->saved_in = node->saved_in;
	copy->saved_as = node->saved_as;
	copy->generation = node->generation;
	copy->stamp = node->stamp;
	node->references--;
	return copy;
}

static void cover(struct forest *forest, struct tree *tree, uint64_t leaf)
{
	unsigned int height = 1;

	while (leaf >= leaves_under(height))
		height++;
	if (!tree->root)
		tree->root = node_new_branch(forest, height);
	for (struct node *root = tree->root; root->height < height; root = tree->root) {
		struct node *above = node_new_branch(forest, root->height + 1U);

		node_add_child(forest, above, 0, root);
		tree->root = above;
	}
}

struct node *tree_make_private(struct forest *forest, struct tree *tree, uint64_t leaf)
{
	cover(forest, tree, leaf);

	for (_Atomic(struct node *) *link = &tree->root;;) {
		struct node *node = *link;

		if (node->references > 1) {
			*link = node = copy_node(forest, node);
			tree->copies++;
		}
		if (!node->height)
			return node;

		unsigned int slot = child_slot(node->height, leaf);

		link = &node_children(node)[slot];
		if (!*link)
			node_add_child(forest, node, slot, new_node(forest, node->height - 1U));
	}
}

void tree_prune(struct forest *forest, struct tree *tree, uint64_t leaf)
{
	struct node *path[MAX_HEIGHT + 1], *node = tree->root;
	unsigned int top = node->height;

	for (; node->height; node = node_children(node)[child_slot(node->height, leaf)])
		path[node->height] = node;
	for (unsigned int height = 1; node->height ? !node->child_count : !node->extents;
	     height++) {
		retire_node(forest, node);
		if (height > top) {
			tree->root = NULL;
			return;
		}
		node = path[height];
		remove_child(forest, node, child_slot(height, leaf));
	}
}

bool tree_leaf_is_private(const struct tree *tree, uint64_t leaf)
{
	const struct node *node = tree->root;

	if (node && leaf >= leaves_under(node->height))
		return false;
	while (node && node->references == 1 && node->height)
		node = node_children(node)[child_slot(node->height, leaf)];
	return node && node->references == 1;
}

static struct node *next_leaf(const struct tree *tree, uint64_t *index, uint32_t most_references)
{
	struct node *root = tree->root;

	while (root && *index < leaves_under(root->height)) {
		struct node *node = root;
		unsigned int height = root->height;

		for (; height && node && node->references <= most_references; height--)
			node = node_children(node)[child_slot(height, *index)];
		if (node && node->references <= most_references)
			return node;
		/* Past all that lies under a node which is missing or shared. */
		*index = (*index | (leaves_under(height) - 1)) + 1;
	}
	return NULL;
}

struct node *tree_next(const struct tree *tree, uint64_t *index)
{
	return next_leaf(tree, index, UINT32_MAX);
}

struct node *tree_next_private(const struct tree *tree, uint64_t *index)
{
	return next_leaf(tree, index, 1);
}

void tree_share(struct tree *to, const struct tree *from)
{
	struct node *root = from->root;

	if (root)
		root->references++;
	to->root = root;
}

bool tree_release_step(struct forest *forest, struct tree *tree, uint64_t *leaf)
{
	struct node *parent = NULL, *node = tree->root;
	unsigned int slot = 0;

	for (*leaf = 0; node->references == 1 && node->child_count;) {
		parent = node;
		for (slot = 0; !(node = node_children(parent)[slot]);)
			slot++;
		*leaf += slot * leaves_under(node->height);
	}
	if (parent)
		remove_child(forest, parent, slot);
	else
		tree->root = NULL;
	if (--node->references)
		return false;
	if (!node->height) {
		for_each_place(&forest->space, node->extents, space_release);
		swap_extents(forest, node, NULL);
	}
	retire_node(forest, node);
	return !node->height;
}

bool forest_settle_step(struct forest *forest)
{
	if (forest->dropped.count) {
		space_release(&forest->space, forest->dropped.items[--forest->dropped.count]);
		return true;
	}
	forest->dropped_unshared = forest->retired_bytes = 0;
	if (!forest->retired.count)
		return false;
	free(forest->retired.items[--forest->retired.count]);
	return true;
}

void forest_destroy(struct forest *forest)
{
	while (forest_settle_step(forest))
		continue;
	free(forest->dropped.items);
	free((void *)forest->retired.items);
	space_destroy(&forest->space);
}

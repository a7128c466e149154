/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The radix trees that hold the maps' leaves. Maps share branches and leaves until one of them
 * changes its own: so a snapshot copies nothing, and a read costs the same at any age.
 *
 * A node counts the maps and branches that point to it. A place counts the leaves that refer to it.
 * So a place is one map's own only if it has one reference, and so has each node on the way to it.
 *
 * One thread changes all the trees of a pool. Any thread may call tree_find().
 */
#pragma once

#include <stdatomic.h>

#include "extents.h"
#include "memory.h"
#include "space.h"

#define BRANCH_SHIFT 6
#define BRANCH_CHILDREN (1U << BRANCH_SHIFT)
#define MAX_HEIGHT 5

/* The most that a node takes in a checkpoint, besides its extents or the numbers of its children.
 */
#define SAVED_NODE_BYTES 20

struct node {
	uint32_t references;
	uint8_t height; /* 0 for a leaf */
	uint8_t child_count;
	atomic_bool is_watched;	     /* a leaf that is being compacted: see compaction.h */
	uint32_t saved_in, saved_as; /* a checkpoint, and its number there: see saving.h */
	uint32_t generation;	     /* the latest in which a leaf was changed, or about to be */
	uint32_t stamp;		     /* the caller's; a copy has the same */
	union {
		_Atomic(struct extent_list *) extents;
		_Atomic(struct node *) children[1]; /* BRANCH_CHILDREN of them */
	};
};

/* What all the maps of a pool have in common. Zeros make an empty one. */
struct forest {
	struct space space;
	uint64_t saved_bytes; /* that a checkpoint needs for all nodes */

	/* Memory that other threads may still be reading. The caller frees it when they cannot be.
	 */
	ARRAY_OF(void *) retired;
	size_t retired_bytes;

	/*
	 * References that the maps have given up. The caller releases them when that is durable,
	 * and no request still uses them. Before then, the places must not be written by anyone
	 * else.
	 */
	ARRAY_OF(struct place_run) dropped;
	uint64_t dropped_unshared; /* places that this will free, at least */
};

struct tree {
	_Atomic(struct node *) root;
	atomic_uint copies; /* grows when it takes its own copy of a node */
};

static inline _Atomic(struct node *) *node_children(const struct node *node)
{
	return (_Atomic(struct node *) *)((char *)node + offsetof(struct node, children));
}

static inline unsigned int child_slot(unsigned int height, uint64_t leaf)
{
	return leaf >> (height - 1) * BRANCH_SHIFT & (BRANCH_CHILDREN - 1);
}

static inline uint64_t leaves_under(unsigned int height)
{
	return UINT64_C(1) << height * BRANCH_SHIFT;
}

/*
 * NULL if the tree has no such leaf. Another thread must check afterwards that `copies` has not
 * changed: the nodes that the tree has left belong to other maps, which may have changed them.
 */
static inline struct node *tree_find(const struct tree *tree, uint64_t leaf)
{
	struct node *node = tree->root;

	if (node && leaf >= leaves_under(node->height))
		return NULL;
	while (node && node->height)
		node = node_children(node)[child_slot(node->height, leaf)];
	return node;
}

/* The first leaf from `*index` on, or the first that no other tree has. `*index` moves to it. */
struct node *tree_next(const struct tree *tree, uint64_t *index);
struct node *tree_next_private(const struct tree *tree, uint64_t *index);
bool tree_leaf_is_private(const struct tree *tree, uint64_t leaf);

/* Makes or copies the leaf, so that no other tree has it. Call tree_prune() after changing it. */
struct node *tree_make_private(struct forest *forest, struct tree *tree, uint64_t leaf);
void tree_prune(struct forest *forest, struct tree *tree, uint64_t leaf);

void tree_share(struct tree *to, const struct tree *from);

/*
 * Lets go of one node of a tree that is no longer used, and releases its places at once. Call it
 * until the root is NULL. Returns whether a leaf was freed, and then `*leaf` is its index.
 */
bool tree_release_step(struct forest *forest, struct tree *tree, uint64_t *leaf);

/* A new node has one reference. A leaf takes over the list, and holds its places. */
struct node *node_new_leaf(struct forest *forest, struct extent_list *extents);
struct node *node_new_branch(struct forest *forest, unsigned int height);
/* Takes over one of the child's references. */
void node_add_child(struct forest *forest, struct node *branch, unsigned int slot,
		    struct node *child);
/* Gives a leaf a list that differs only in clusters `first` to `last`. */
void node_set_extents(struct forest *forest, struct node *leaf, struct extent_list *extents,
		      unsigned int first, unsigned int last);

/*
 * Releases one dropped run, or frees one piece of retired memory; false if there is none. Only for
 * a forest that no other thread reads, and whose changes are all durable.
 */
bool forest_settle_step(struct forest *forest);
/* Its trees must have been released. */
void forest_destroy(struct forest *forest);

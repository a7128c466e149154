/* SPDX-License-Identifier: BSD-3-Clause */
#include "heap.h"

#include <stddef.h>

static struct heap_node *meld(struct heap_node *a, struct heap_node *b)
{
	if (!a || !b)
		return a ? a : b;

	struct heap_node *root = before(b->key, a->key) ? b : a, *other = root == a ? b : a;

	other->sibling = root->child;
	root->child = other;
	return root;
}

void heap_push(struct heap_node **heap, struct heap_node *node)
{
	node->child = NULL;
	*heap = meld(*heap, node);
}

struct heap_node *heap_pop(struct heap_node **heap)
{
	struct heap_node *root = *heap, *pairs = NULL;

	for (struct heap_node *first = root->child, *rest; first; first = rest) {
		struct heap_node *second = first->sibling;

		rest = second ? second->sibling : NULL;
		first = meld(first, second);
		first->sibling = pairs;
		pairs = first;
	}
	*heap = NULL;
	for (struct heap_node *next; pairs; pairs = next) {
		next = pairs->sibling;
		*heap = meld(*heap, pairs);
	}
	return root;
}

/* SPDX-License-Identifier: BSD-3-Clause */
/* A pairing heap of nodes that their owners hold. An empty heap is NULL. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct heap_node {
	uint64_t key;
	struct heap_node *child, *sibling;
};

/* Keys are times, which may wrap. */
static inline bool before(uint64_t a, uint64_t b)
{
	return (int64_t)(a - b) < 0;
}

/* `*heap` is the node with the earliest key. */
void heap_push(struct heap_node **heap, struct heap_node *node);
struct heap_node *heap_pop(struct heap_node **heap);

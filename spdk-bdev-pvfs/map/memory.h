/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Memory for the map. When none is left the program aborts, since half a change cannot be undone.
 * That loses nothing: each change is in the pool's journal before it is in the map.
 */
#pragma once

#include <stddef.h>

/* Zeroed. */
void *memory_allocate(size_t bytes);
void *memory_resize(void *memory, size_t bytes);

/* An array that grows. Zeros make an empty one, and free(items) ends it. */
#define ARRAY_OF(type)                                                                             \
	struct {                                                                                   \
		typeof(type) *items;                                                               \
		size_t count, capacity;                                                            \
	}

/* NOLINTBEGIN(bugprone-sizeof-expression): the items may be pointers */
#define ARRAY_APPEND(array, item)                                                                  \
	do {                                                                                       \
		if ((array).count == (array).capacity) {                                           \
			(array).capacity = 2 * (array).capacity + 16;                              \
			(array).items = (typeof((array).items))memory_resize(                      \
				(void *)(array).items, (array).capacity * sizeof(*(array).items)); \
		}                                                                                  \
		(array).items[(array).count++] = (item);                                           \
	} while (0)
/* NOLINTEND(bugprone-sizeof-expression) */

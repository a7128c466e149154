/* SPDX-License-Identifier: BSD-3-Clause */
#include "memory.h"

#include <stdio.h>
#include <stdlib.h>

static void *or_abort(void *memory)
{
	if (!memory) {
		fputs("pvfs: out of memory for a pool's map\n", stderr);
		abort();
	}
	return memory;
}

void *memory_allocate(size_t bytes)
{
	return or_abort(calloc(1, bytes));
}

void *memory_resize(void *memory, size_t bytes)
{
	return or_abort(realloc(memory, bytes));
}

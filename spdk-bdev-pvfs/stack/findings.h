/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The blocks in which a pass has found something, and whose they are. Many are nobody's: a place is
 * allocated whole, and the halves may differ in those of its blocks that were never written.
 */
#pragma once

#include "state.h"

struct finding {
	uint64_t place; /* its offset over CLUSTER_BYTES */
	uint16_t blocks[FINDING_KINDS];
	uint16_t owned; /* by a volume or a snapshot */
};

/* Zeros make an empty one, and free(places.items) ends it. */
struct findings {
	ARRAY_OF(struct finding) places; /* in order */
	bool has_metadata;		 /* that needs writing anew */
};

/* It has the shape of a pass's `found`. It is quick if the offsets come nearly in order. */
void findings_add(void *findings, uint64_t offset, enum finding_kind kind);

/*
 * For fibers. Keeps only the blocks that a volume or a snapshot has, and adds their owners to
 * `affected` unless that is NULL. It looks at every map.
 */
void findings_keep_owned(struct findings *findings, struct pool_stack *stack,
			 struct affected_list *affected);

uint64_t findings_count(const struct findings *findings, enum finding_kind kind);

/* The names of those that have unreadable or differing blocks, as many as fit. */
void affected_describe(const struct affected_list *affected, char *text, size_t size);

/* Calls `visit` with each place that has metadata, and the blocks of it that count. For fibers. */
void stack_for_each_metadata(struct pool_stack *stack,
			     void (*visit)(void *context, uint64_t place, uint16_t blocks),
			     void *context);

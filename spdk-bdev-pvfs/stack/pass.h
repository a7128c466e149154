/* SPDX-License-Identifier: BSD-3-Clause */
/* A job's way through all that a pool has allocated, in the order of offsets. For fibers. */
#pragma once

#include "findings.h"
#include "io/awaited.h"

#define PASS_DEPTH 24

struct run {
	uint64_t offset, length;
};

struct pass {
	struct pool_stack *stack;
	struct findings findings;
	struct dispatcher dispatcher;
	struct layer_channel *channel;
	struct io_group group;
	/* Without a mirror: where its reads go, and those that are under way. */
	void *scratch;
	struct run reads[PASS_DEPTH];
	unsigned int read_count;
};

/*
 * See struct mirror_pass for `overwrites` and `source`. Unless it `is_job`, guests wait for it, and
 * so it is not scheduled. It needs closing also after a failure.
 */
int pass_open(struct pass *pass, struct pool_stack *stack, bool is_job, bool overwrites, int source,
	      struct pvfs_error *error);
void pass_close(struct pass *pass);

/* The first allocated run from `offset` on, within one chunk. At the pool's end its length is 0. */
struct run pass_next_run(struct pool_stack *stack, uint64_t offset);

void pass_submit(struct pass *pass, struct run run);
/* Afterwards `findings` has all that was submitted. */
int pass_wait(struct pass *pass, struct pvfs_error *error);

/* Whether the findings should be looked at before more come. */
bool pass_is_full(const struct pass *pass);
/* Writes the metadata anew, if the findings have some of it. */
int pass_repair_metadata(struct pass *pass, struct pvfs_error *error);
/* Fails if the job is to end early. */
int pass_check_wanted(const struct pass *pass, const struct job *job, struct pvfs_error *error);

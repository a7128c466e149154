/* SPDX-License-Identifier: BSD-3-Clause */
/* The background work that is under way, for listing and cancelling. For the application thread. */
#pragma once

#include "pvfs/volume.h"
#include "spdk/queue.h"

/* Whoever does the work owns this, keeps the progress up to date, and stops if it is cancelled. */
struct job {
	const char *kind; /* it lasts for ever */
	char pool[PVFS_NAME_MAX + 1];
	char subject[PVFS_VM_NAME_MAX + 1]; /* a volume, a snapshot or a VM; or empty */
	uint64_t done_bytes, total_bytes;   /* the total is 0 if it is not known */
	uint64_t id;			    /* 0 once it has ended */
	bool is_cancelled;
	void (*on_cancel)(struct job *job); /* optional */
	TAILQ_ENTRY(job) link;
};

struct ended_job {
	struct job job;
	struct pvfs_error failure; /* its code is 0 if it succeeded */
};

extern const struct pvfs_error job_cancelled;

void job_begin(struct job *job, const char *kind, const char *pool, const char *subject);
/* `failure` is NULL if it has succeeded. Nothing happens to a job that is not under way. */
void job_end(struct job *job, const struct pvfs_error *failure);

/* NULL gives the first. */
struct job *job_next(const struct job *previous);

/* NULL, with the reason, unless it is under way. If it has failed, the reason is its own. */
struct job *job_find(uint64_t id, struct pvfs_error *error);

/* The latest that had a subject or have failed, from 0 for the last one on; then NULL. */
const struct ended_job *job_ended(unsigned int age);
uint64_t job_failures(void);

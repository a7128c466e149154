/* SPDX-License-Identifier: BSD-3-Clause */
#include "check.h"

#include "capacity.h"
#include "checkpoint.h"
#include "jobs/job.h"
#include "load.h"
#include "log.h"
#include "spdk/log.h"
#include "spdk/string.h"

/* A checkpoint frees the pages that we are reading, and then we begin again. */
#define MAX_ATTEMPTS 100

/* Marks the leaves under a node, unless another map has led here before. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than MAX_HEIGHT */
static void mark_leaves(struct family *family, struct node *node, uint64_t first_leaf)
{
	if (!node || node->saved_in)
		return;
	node->saved_in = 1;
	if (!node->height)
		family_mark(family, first_leaf);
	for (unsigned int slot = 0; node->height && slot < BRANCH_CHILDREN; slot++)
		mark_leaves(family, node_children(node)[slot],
			    first_leaf + slot * leaves_under(node->height - 1U));
	fiber_pace();
}

static uint64_t find_fault_in_leaf(struct contents *contents, struct family *family, uint64_t leaf)
{
	struct survey survey = { .leaf = leaf };
	struct pool_disk *disk;

	TAILQ_FOREACH(disk, &family->disks, link) {
		survey_add(&survey, &contents->forest, &disk->map, disk->entry.kind == DISK_VOLUME);
		fiber_pace();
	}

	uint64_t place = survey_find_fault(&survey, &contents->forest);

	survey_destroy(&survey);
	return place;
}

static int check_maps(struct pool *pool, struct contents *contents, struct job *job,
		      struct pvfs_error *error)
{
	struct family *family;
	struct pool_disk *disk;

	LIST_FOREACH(family, &contents->families, link) {
		TAILQ_FOREACH(disk, &family->disks, link)
			mark_leaves(family, disk->map.tree.root, 0);
		job->total_bytes += family->marked_count * LEAF_BYTES;
	}
	LIST_FOREACH(family, &contents->families, link) {
		for (uint64_t leaf = 0; family_take_mark(family, &leaf);
		     job->done_bytes += LEAF_BYTES) {
			uint64_t place = find_fault_in_leaf(contents, family, leaf);

			if (job->is_cancelled || pool->is_closing)
				return pvfs_fail(error, -ECANCELED, "the check was cancelled");
			if (place)
				return pvfs_fail(
					error, -EUCLEAN,
					"pool '%s' is inconsistent: the 64 KiB at byte %lu, which '%s' or one of its snapshots or clones has, are also used otherwise",
					pool->name, place * CLUSTER_BYTES,
					TAILQ_FIRST(&family->disks)->entry.name);
		}
	}
	return 0;
}

/* Gives -EAGAIN if the header has changed meanwhile. */
static int read_once(struct pool *pool, struct metadata *copy)
{
	struct pvfs_error ignored;

	fiber_lock(&pool->lock);
	int rc = checkpoint_recover(pool);

	if (!rc)
		rc = log_commit(pool);

	struct header header = pool->metadata.header;

	header.body.log_end = pool->metadata.log.end.number;
	fiber_unlock(&pool->lock);
	if (rc)
		return rc;

	header_read(pool->job_channel, pool->base.name, &copy->header, &copy->bad_copies, &ignored);
	copy->header = header;
	rc = metadata_load(copy, pool->job_channel, true);
	return header.prefix.generation == pool->metadata.header.prefix.generation ? rc : -EAGAIN;
}

int pool_repair(struct pool *pool, struct pvfs_error *error)
{
	fiber_lock(&pool->lock);
	int rc = checkpoint_recover(pool);

	if (!rc)
		rc = capacity_fits_checkpoint(pool) ? checkpoint_write(pool) : -ENOSPC;
	fiber_unlock(&pool->lock);
	if (rc)
		return pvfs_fail(error, rc,
				 "pool '%s' has damaged metadata, and cannot rewrite it: %s",
				 pool->name, spdk_strerror(-rc));
	SPDK_WARNLOG("pool %s had damaged metadata, which has been written anew\n", pool->name);
	return 0;
}

static int check(struct pool *pool, struct metadata *copy, struct job *job,
		 struct pool_report *report, struct pvfs_error *error)
{
	for (int attempt = 0; attempt < MAX_ATTEMPTS && !pool->is_closing; attempt++) {
		metadata_destroy(copy);
		*copy = (struct metadata){ 0 };

		int rc = read_once(pool, copy);

		if (rc == -EAGAIN)
			continue;
		if (rc == -ENOMEM)
			return pvfs_fail(error, rc, "SPDK is out of memory");
		if (rc || copy->bad_copies) {
			/* A second time, the drive does not keep what it is given. */
			if (report->repaired)
				return pvfs_fail(
					error, -EIO,
					"pool '%s' has damaged metadata again just after its repair: copy its volumes to another drive",
					pool->name);
			report->repaired = copy->bad_copies + (rc != 0);
			if (pool_repair(pool, error))
				return error->code;
			continue;
		}
		report->pages = HEADER_COPIES +
				CHUNK_COPIES * (copy->checkpoint.end.number + copy->log.end.number -
						copy->header.body.log.number);
		report->disks = copy->contents.disks.count;
		return check_maps(pool, &copy->contents, job, error);
	}
	return pvfs_fail(error, -EBUSY, "pool '%s' changes too fast to be checked, or is closing",
			 pool->name);
}

int pool_check(struct pool *pool, struct pool_report *report, struct pvfs_error *error)
{
	struct metadata copy = { 0 };
	struct job job;

	if (!pool->is_started)
		return pvfs_fail(error, -EAGAIN, "pool '%s' is being opened", pool->name);
	*report = (struct pool_report){ 0 };
	pool->users++;
	job_begin(&job, "check", pool->name, "");

	int rc = check(pool, &copy, &job, report, error);

	job_end(&job, rc ? error : NULL);
	metadata_destroy(&copy);
	pool->users--;
	return rc;
}

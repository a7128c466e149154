/* SPDX-License-Identifier: BSD-3-Clause */
#include "pool.h"

#include "capacity.h"
#include "checkpoint.h"
#include "claims.h"
#include "compact.h"
#include "disks.h"
#include "flush.h"
#include "format1.h"
#include "io.h"
#include "load.h"
#include "log.h"
#include "reclaim.h"
#include "spdk/env.h"
#include "spdk/log.h"
#include "spdk/string.h"
#include "spdk/util.h"
#include "trim.h"
#include "wipe.h"

#define MIB (UINT64_C(1) << 20)
#define LEAST_BYTES (4 * MIB)
#define USERS_POLL_US 1000

static LIST_HEAD(, pool) open_pools;

uint64_t pool_disk_sequence(const struct pool *pool)
{
	return pool->metadata.header.body.losses << 32 | (pool->base.disk_sequence ?: UINT32_MAX);
}

static int check_largest(const struct pool *pool, uint64_t size, struct pvfs_error *error)
{
	if (size / CLUSTER_BYTES <= MAX_CLUSTERS)
		return 0;
	return pvfs_fail(error, -EFBIG, "bdev '%s' is larger than a pool can be, which is 1 PiB",
			 pool->base.name);
}

static int make_new(struct pool *pool, const struct pool_options *options, struct pvfs_error *error)
{
	struct header *header = &pool->metadata.header;
	uint64_t places = pool->base.size / CLUSTER_BYTES;

	if (check_largest(pool, pool->base.size, error))
		return error->code;
	if (!options->force &&
	    header_check_blank(pool->channel, pool->base.name, pool->base.size, error))
		return error->code;
	spdk_uuid_generate(&header->prefix.uuid);
	snprintf(header->prefix.name, sizeof(header->prefix.name), "%s", options->name);
	header->body = (struct header_body){
		.optional_features = options->is_sparse ? FEATURE_SPARSE : 0,
		.places = places,
		.metadata_places = capacity_for_metadata(places),
	};
	metadata_init_space(&pool->metadata, places);
	return journal_open(&pool->journal, options->journal_folder, &header->prefix.uuid, error);
}

static int check_unencrypted(const struct pool *pool, struct pvfs_error *error)
{
	if (!header_is_envelope(&pool->metadata.header))
		return 0;
	return pvfs_fail(error, -ENOKEY, "the pool on bdev '%s' is encrypted: give its key",
			 pool->base.name);
}

static int check_identity(const struct pool *pool, const struct pool_options *options,
			  struct pvfs_error *error)
{
	const struct spdk_uuid *uuid = &pool_identity(pool)->uuid;
	const struct pool *other;

	if (!spdk_uuid_is_null(&options->uuid) && spdk_uuid_compare(&options->uuid, uuid))
		return pvfs_fail(error, -EXDEV, "bdev '%s' holds another pool", pool->base.name);
	LIST_FOREACH(other, &open_pools, link) {
		if (other != pool && !spdk_uuid_compare(&pool_identity(other)->uuid, uuid))
			return pvfs_fail(error, -EEXIST,
					 "this pool, or a copy of it, is already open");
	}
	return 0;
}

/* A host that has lost its state file has a new id, but still has the journal. */
static int check_host(const struct pool *pool, const struct pool_options *options,
		      struct pvfs_error *error)
{
	const struct header_body *body = &pool->metadata.header.body;

	if (options->force || !spdk_uuid_compare(&body->host, &options->host) ||
	    journal_is_of(&pool->journal, body->session))
		return 0;
	if (body->session)
		return pvfs_fail(
			error, -EBUSY,
			"the pool on bdev '%s' is open on another host, '%s': remove it there, or import it with --force if that host is down for good",
			pool->base.name, body->host_name);
	if (options->intent == POOL_RESUME && !spdk_uuid_is_null(&body->host))
		return pvfs_fail(
			error, -EBUSY,
			"the pool on bdev '%s' now belongs to another host, '%s': remove it here, and import it if you want it back",
			pool->base.name, body->host_name);
	return 0;
}

static int read_metadata(struct pool *pool, struct pvfs_error *error)
{
	struct metadata *metadata = &pool->metadata;
	const char *name = pool->base.name;
	int rc;

	if (metadata->header.prefix.format < POOL_FORMAT)
		rc = format1_load(metadata, pool->channel, pool->base.size, &pool->old_image);
	else if (metadata->header.body.places > pool->base.size / CLUSTER_BYTES)
		rc = -ERANGE;
	else
		rc = metadata_load(metadata, pool->channel, false);

	if (rc == -ERANGE)
		return pvfs_fail(error, -EUCLEAN,
				 "the pool on bdev '%s' does not fit it: was the device cut short?",
				 name);
	if (rc == -EUCLEAN)
		return pvfs_fail(error, rc, "the pool on bdev '%s' has damaged metadata", name);
	if (rc)
		return pvfs_fail(error, rc, "I/O on bdev '%s' failed: %s", name,
				 spdk_strerror(-rc));
	return 0;
}

static int load(struct pool *pool, const struct pool_options *options, struct pvfs_error *error)
{
	struct metadata *metadata = &pool->metadata;
	struct header *header = &metadata->header;

	if (header_read(pool->channel, pool->base.name, header, &metadata->bad_copies, error) ||
	    check_unencrypted(pool, error) || check_identity(pool, options, error) ||
	    journal_open(&pool->journal, options->journal_folder, &header->prefix.uuid, error))
		return error->code;
	if (header->prefix.format == POOL_FORMAT && check_host(pool, options, error))
		return error->code;
	if (read_metadata(pool, error))
		return error->code;

	pool->continues_session = journal_continues(&pool->journal, header->body.session,
						    pool->base.disk_sequence, metadata->logged);
	if (pool->continues_session && metadata_apply_journal(metadata, &pool->journal))
		return pvfs_fail(
			error, -EUCLEAN,
			"the pool's journal %s is damaged: without it, the writes since each volume's last flush are lost",
			pool->journal.path);
	return 0;
}

static int prepare(struct pool *pool, const struct pool_options *options, struct pvfs_error *error)
{
	const struct pool_base *base = &pool->base;

	if (base->size < LEAST_BYTES)
		return pvfs_fail(error, -ENOSPC,
				 "bdev '%s' is too small for a pool, which needs %lu MiB",
				 base->name, LEAST_BYTES / MIB);
	pool->channel = base->for_fibers->open_channel(base->for_fibers);
	pool->job_channel = base->for_jobs->open_channel(base->for_jobs);
	if (!pool->channel || !pool->job_channel)
		return pvfs_fail(error, -ENOMEM, "cannot get a channel to bdev '%s'", base->name);
	pool->log_pages = spdk_dma_malloc(CLUSTER_BYTES, PAGE_BYTES, NULL);
	if (!pool->log_pages)
		return pvfs_fail(error, -ENOMEM, "SPDK is out of memory");
	return options->intent == POOL_CREATE ? make_new(pool, options, error) :
						load(pool, options, error);
}

struct pool *pool_open(const struct pool_options *options, struct pvfs_error *error)
{
	struct pool *pool = memory_allocate(sizeof(*pool));

	pool->base = options->base;
	pool->name = options->name;
	pool->is_new = options->intent == POOL_CREATE;
	pool->host = options->host;
	pool->requests = (struct mailbox){ .thread = spdk_get_thread(), .receive = claims_receive };
	pool->flushes = (struct mailbox){ .thread = spdk_get_thread(), .receive = flush_receive };
	fiber_lock_init(&pool->lock);
	fiber_lock_init(&pool->log_lock);
	fiber_lock_init(&pool->reclaim_lock);
	fiber_lock_init(&pool->release_lock);
	fiber_lock_init(&pool->drain_lock);
	LIST_INSERT_HEAD(&open_pools, pool, link);
	spdk_io_device_register(pool, pool_channel_create, pool_channel_destroy,
				sizeof(struct pool_channel), "pvfs_pool");
	if (prepare(pool, options, error) == 0)
		return pool;
	pool_close(pool, false);
	return NULL;
}

/* The journal comes before the header that names it, or a kill in between would look like a loss.
 */
static int begin_session(struct pool *pool, struct pvfs_error *error)
{
	struct header_body *body = &pool->metadata.header.body;

	if (!pool->continues_session) {
		if (body->session)
			SPDK_NOTICELOG(
				"pool %s was not closed, and has no journal: writes that were not flushed may be lost\n",
				pool->name);
		body->losses += body->session != 0;
		body->session = random_id();
		if (journal_reset(&pool->journal, body->session, pool->base.disk_sequence,
				  pool->metadata.logged, error))
			return error->code;
	}
	body->host = pool->host;
	gethostname(body->host_name, sizeof(body->host_name) - 1);
	return 0;
}

/* A pool that is new, or of format 1, is made by its first checkpoint. */
static int write_first(struct pool *pool, struct pvfs_error *error)
{
	const char *name = pool->base.name;
	bool is_new = pool->is_new;

	if (!capacity_fits_checkpoint(pool))
		return pvfs_fail(
			error, -ENOSPC,
			"the pool on bdev '%s' is too full to be converted: grow its device by %lu MiB, or free that much with the release that made it",
			name, capacity_checkpoint(pool) * CHUNK_COPIES * CLUSTER_BYTES / MIB + 1);

	int rc = is_new ? header_erase(pool->channel, pool->base.size) : 0;

	pool->needs_new_log = true;
	if (!rc)
		rc = checkpoint_write(pool);
	if (rc && is_new)
		return pvfs_fail(error, rc,
				 "cannot write the pool, and may have erased bdev '%s': %s", name,
				 pool_failure_text(rc));
	if (rc)
		return pvfs_fail(error, rc, "cannot convert the pool on bdev '%s': %s", name,
				 pool_failure_text(rc));
	if (!is_new)
		SPDK_NOTICELOG("pool %s has been converted to format %d\n", pool->name,
			       POOL_FORMAT);
	return 0;
}

static int write_again(struct pool *pool, struct pvfs_error *error)
{
	struct metadata *metadata = &pool->metadata;
	/* What a killed daemon wrote last may be only in a cache, and we are about to build on it.
	 */
	int rc = log_flush_drive(pool);

	if (!rc) {
		log_advance(pool, metadata->logged);
		metadata->header.body.log_end = metadata->log.end.number;
		rc = checkpoint_write_header(pool);
	}
	if (!rc && log_commit(pool)) {
		for (int attempt = 0; attempt <= MAX_UNWRITABLE && pool->failure; attempt++)
			rc = checkpoint_recover(pool);
	}
	if (!rc && metadata->bad_copies && capacity_fits_checkpoint(pool)) {
		SPDK_WARNLOG(
			"pool %s has %u metadata pages with a bad copy, and is writing them anew\n",
			pool->name, metadata->bad_copies);
		/* If this fails, it is tried again in other places. The pool can serve meanwhile.
		 */
		pool->checkpoint_is_urgent = true;
		checkpoint_write(pool);
	}
	if (rc)
		return pvfs_fail(error, rc, "cannot write to the pool on bdev '%s': %s",
				 pool->base.name, pool_failure_text(rc));
	return 0;
}

static bool start_workers(struct pool *pool)
{
	return !worker_start(&pool->flusher, flush_work, pool) &&
	       !worker_start(&pool->checkpointer, checkpoint_work, pool) &&
	       !worker_start(&pool->reclaimer, reclaim_work, pool) &&
	       !worker_start(&pool->collector, reclaim_memory, pool) &&
	       !worker_start(&pool->trimmer, trim_work, pool) &&
	       !worker_start(&pool->compactor, compact_work, pool) &&
	       !worker_start(&pool->wiper, wipe_work, pool);
}

int pool_start(struct pool *pool, struct pvfs_error *error)
{
	if (begin_session(pool, error))
		return error->code;
	if (pool_identity(pool)->format < POOL_FORMAT ? write_first(pool, error) :
							write_again(pool, error))
		return error->code;
	disks_tidy(pool);
	reclaim_deleted(pool);
	contents_recount(contents_of(pool), NULL);
	pool->is_started = true;
	worker_wake(&pool->compactor);
	worker_wake(&pool->wiper);
	return start_workers(pool) ? 0 : pvfs_fail(error, -ENOMEM, "out of memory");
}

int pool_grow(struct pool *pool, uint64_t size, struct pvfs_error *error)
{
	struct header_body *body = &pool->metadata.header.body;
	uint64_t places = size / CLUSTER_BYTES;

	if (check_largest(pool, size, error))
		return error->code;
	if (places <= body->places)
		return 0;

	/* Also if it has failed, which may have been for lack of space. */
	fiber_lock(&pool->lock);
	struct header header = pool->metadata.header;

	/* The pool's own header says what its space has, also while this one is being written. */
	header.body.metadata_places +=
		capacity_for_metadata(places) - capacity_for_metadata(body->places);
	header.body.places = places;

	int rc = header_write(pool->channel, &header);

	pool->metadata.header.prefix = header.prefix;
	if (rc) {
		pool->needs_header = true;
		log_fail(pool, rc);
	} else {
		*body = header.body;
		pool->base.size = size;
		space_grow(space_of(pool), places);
	}
	fiber_unlock(&pool->lock);
	if (rc)
		return pvfs_fail(error, rc, "cannot write to the pool on bdev '%s': %s",
				 pool->base.name, pool_failure_text(rc));
	return 0;
}

/* Returns whether the drive now has everything. If not, the journal must stay. */
static bool end_session(struct pool *pool, bool leaves)
{
	struct header_body *body = &pool->metadata.header.body;

	if (checkpoint_recover(pool) || log_commit_and_flush(pool))
		return false;
	body->log_end = pool->metadata.log.end.number;
	body->session = 0;
	if (leaves)
		spdk_uuid_set_null(&body->host);
	return checkpoint_write_header(pool) == 0;
}

static void stop_workers(struct pool *pool)
{
	pool->is_closing = true;
	while (pool->users)
		fiber_sleep(USERS_POLL_US);
	wipe_stop(pool);
	worker_stop(&pool->compactor);
	worker_stop(&pool->trimmer);
	worker_stop(&pool->flusher);
	worker_stop(&pool->reclaimer);
	worker_stop(&pool->checkpointer);
	worker_stop(&pool->collector);
}

static void channels_gone(void *pool)
{
	waiter_done(&((struct pool *)pool)->unregistered, 0);
}

void pool_close(struct pool *pool, bool leaves)
{
	stop_workers(pool);

	/* A new pool that could not be written will never be opened again. */
	bool is_over = pool->is_started ? end_session(pool, leaves) : pool->is_new;

	/* The drive may be going away with its cache. */
	if (!is_over && pool->journal.file && !pool->journal.file->is_suspect &&
	    (pool->is_started || pool->continues_session))
		log_flush_drive(pool);
	journal_close(&pool->journal, is_over);
	spdk_io_device_unregister(pool, channels_gone);
	waiter_wait(&pool->unregistered);
	if (pool->channel)
		pool->channel->close(pool->channel);
	if (pool->job_channel)
		pool->job_channel->close(pool->job_channel);
	stream_free(&pool->obsolete, space_of(pool));
	stream_free(&pool->unwritable, space_of(pool));
	metadata_destroy(&pool->metadata);
	spdk_dma_free(pool->log_pages);
	LIST_REMOVE(pool, link);
	free(pool);
}

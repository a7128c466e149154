/* SPDX-License-Identifier: BSD-3-Clause */
#include "readings.h"

#include "pool/io.h"
#include "pool/tracking.h"
#include "snapshots.h"
#include "spdk/util.h"
#include "volume/counters.h"

/* Each holds one of the RPC server's 64 connections. */
#define MAX_READINGS 24

/* A guest may be waiting for a loan. */
#define LOAN_POLL_US 10000
#define POLL_US 200000
#define USERS_POLL_US 100

#define RANGES_AT_ONCE 4096

#define FOR_EACH_SOURCE(source, reading)                                                           \
	for (struct source * (source) = (reading)->sources;                                        \
	     (source) < (reading)->sources + (reading)->count; (source)++)

static const struct pvfs_error client_gone = { -ECONNRESET, "its client has gone" };

static void cancel(struct job *job)
{
	reading_end(SPDK_CONTAINEROF(job, struct reading, job), &job_cancelled);
}

bool job_is_reading(const struct job *job)
{
	return job->on_cancel == cancel;
}

static struct reading *reading_of(struct job *job)
{
	return job_is_reading(job) ? SPDK_CONTAINEROF(job, struct reading, job) : NULL;
}

struct reading *reading_find(uint64_t id, struct pvfs_error *error)
{
	struct job *job = job_find(id, error);
	struct reading *reading = job ? reading_of(job) : NULL;

	if (job && (!reading || (reading->is_ending && !reading->end.code)))
		pvfs_fail(error, -ENODEV, "job %lu has nothing to read", id);
	else if (reading && reading->is_ending)
		*error = reading->end;
	return reading && !reading->is_ending ? reading : NULL;
}

void reading_end(struct reading *reading, const struct pvfs_error *failure)
{
	if (!reading->is_ending && failure)
		reading->end = *failure;
	reading->is_ending = true;
	waiter_done(&reading->woken, 0);
}

void readings_abandon(const void *client)
{
	for (struct job *job = NULL; (job = job_next(job));) {
		if (reading_of(job) && reading_of(job)->client == client)
			reading_end(reading_of(job), &client_gone);
	}
}

static void dismantle(struct reading *reading)
{
	while (reading->users)
		fiber_sleep(USERS_POLL_US);
	FOR_EACH_SOURCE(source, reading)
	{
		if (source->volume)
			volume_close(source->volume);
		if (source->counters)
			counters_put(source->counters);
		if (source->loan)
			snapshot_return(source->loan);
		else
			source->snapshot->readers--;
		source->pool->users--;
	}
	job_end(&reading->job, reading->end.code ? &reading->end : NULL);
	free(reading->loans);
	free(reading);
}

static int check_pool(const struct source *source, struct pvfs_error *error)
{
	if (source->pool->is_closing)
		return pvfs_fail(error, -ENODEV, "pool '%s' has gone offline", source->pool->name);
	if (source->loan && source->recalls != source->pool->recalls)
		return pvfs_fail(
			error, -ENOSPC,
			"pool '%s' is full, and its guests need the space that this job held",
			source->pool->name);
	return 0;
}

/* It never takes the catalog's lock, whose holder may be waiting for it. */
static void watch(void *argument)
{
	struct reading *reading = argument;
	struct pvfs_error error;

	while (!reading->is_ending) {
		FOR_EACH_SOURCE(source, reading)
		{
			if (check_pool(source, &error))
				reading_end(reading, &error);
		}
		waiter_wait_for(&reading->woken, reading->loans ? LOAN_POLL_US : POLL_US);
	}
	dismantle(reading);
}

static int serve(struct source *source, const struct pool_record *in, struct pvfs_error *error)
{
	const struct disk_entry *entry = &source->snapshot->entry;
	struct volume_in_pool in_pool = { disk_layer(source->pool, source->snapshot),
					  &in->stack->traits, entry->size, 0, NULL };
	char name[PVFS_NAME_MAX + 1];
	struct volume_options options = {
		.name = name,
		.vm = "(a job)",
		.tenant = vm_job_tenant(),
		.counters = source->counters = counters_create(),
		.drive = in->base.device,
		.block_size = entry->block_size,
		.read_only = true,
		.in_pool = &in_pool,
	};

	if (!options.counters)
		return pvfs_fail(error, -ENOMEM, "out of memory");
	/* No volume's name begins so. */
	snprintf(name, sizeof(name), "_%08x", (uint32_t)random_id());
	spdk_uuid_generate(&options.uuid);
	source->volume = volume_open(&options, error);
	return source->volume ? 0 : error->code;
}

static const struct pool_record *record_of(const struct pool *pool)
{
	const struct pool_record *record;

	TAILQ_FOREACH(record, &catalog.pools, link) {
		if (record->stack && record->stack->pool == pool)
			break;
	}
	return record;
}

/* The latest of the volume's marks that the client knows. */
static struct mark find_mark(const struct disk_entry *entry, const struct name_list *known)
{
	for (unsigned int i = 0; known && i < entry->mark_count; i++) {
		for (size_t k = 0; k < known->count; k++) {
			if (strtoull(known->names[k], NULL, 16) == entry->marks[i].id)
				return entry->marks[i];
		}
	}
	return (struct mark){ 0 };
}

static int borrow_volumes(struct reading *reading, const struct reading_spec *spec,
			  struct pvfs_error *error)
{
	reading->loans = snapshot_orders_for(spec->volumes, error);
	if (!reading->loans)
		return error->code;
	FOR_EACH_SOURCE(source, reading)
	{
		struct snapshot_order *loan = source->loan =
			&reading->loans[source - reading->sources];

		source->pool = loan->pool;
		source->recalls = loan->pool->recalls;
		source->since = find_mark(&loan->from->entry, spec->since);
		source->is_exact = source->since.id &&
				   tracking_is_exact(loan->pool, &loan->from->map, &source->since);
		disk_full_name(loan->from, source->name);
		snprintf(loan->entry.name, sizeof(loan->entry.name), "a loan of %.50s",
			 source->name);
		loan->entry.state = DISK_DRAFT;
		if (spec->marks)
			loan->mark = (struct mark){ .id = random_id(), .since = source->since.id };
	}
	if (snapshots_take(reading->loans, reading->count, error))
		return error->code;
	FOR_EACH_SOURCE(source, reading)
	source->snapshot = source->loan->made;
	return 0;
}

static int hold_snapshot(struct source *source, const char *reference, struct pvfs_error *error)
{
	struct pool_record *in;

	source->snapshot = snapshot_find_at_rest(reference, &in, error);
	if (!source->snapshot)
		return error->code;
	source->snapshot->readers++;
	source->pool = in->stack->pool;
	disk_full_name(source->snapshot, source->name);
	return 0;
}

static int check_one_more(struct pvfs_error *error)
{
	unsigned int count = 0;

	if (!volumes_have_sockets())
		return pvfs_fail(error, -ENOTSUP,
				 "only pvfsd gives volumes the sockets that this needs");
	for (struct job *job = NULL; (job = job_next(job));)
		count += reading_of(job) != NULL;
	if (count < MAX_READINGS)
		return 0;
	return pvfs_fail(error, -EBUSY, "%d backups and exports are under way, which is the limit",
			 MAX_READINGS);
}

struct reading *catalog_begin_reading(const struct reading_spec *spec, struct pvfs_error *error)
{
	size_t count = spec->snapshot ? 1 : spec->volumes->count;
	struct reading *reading = memory_allocate(sizeof(*reading) + count * sizeof(struct source));
	struct source *first = reading->sources;
	int rc = 0;

	reading->count = count;
	if (check_one_more(error) || (spec->snapshot ? hold_snapshot(first, spec->snapshot, error) :
						       borrow_volumes(reading, spec, error))) {
		free(reading->loans);
		free(reading);
		return NULL;
	}
	FOR_EACH_SOURCE(source, reading)
	{
		source->pool->users++;
		rc = rc ?: serve(source, record_of(source->pool), error);
	}
	if (!rc && fiber_start(watch, reading))
		rc = pvfs_fail(error, -ENOMEM, "out of memory");
	if (rc) {
		dismantle(reading);
		return NULL;
	}
	job_begin(&reading->job, spec->kind, first->pool->name,
		  strcmp(spec->kind, "backup") == 0 ? first->snapshot->entry.vm : first->name);
	reading->job.on_cancel = cancel;
	return reading;
}

static void write_range(struct spdk_json_write_ctx *w, uint64_t start, uint64_t end)
{
	if (start < end) {
		spdk_json_write_uint64(w, start);
		spdk_json_write_uint64(w, end - start);
	}
}

bool reading_write_ranges(struct reading *reading, const struct source *source, bool changed,
			  uint64_t *leaf, struct spdk_json_write_ctx *w)
{
	const struct map *map = &source->snapshot->map;
	uint64_t start = 0, end = 0;
	unsigned int written = 0;
	bool has_more;

	reading->users++;
	for (; (has_more = map_next_leaf(map, NULL, leaf)) && written < RANGES_AT_ONCE &&
	       !reading->is_ending;
	     ++*leaf) {
		struct block_set set;

		if (changed && source->since.id)
			tracking_changes(source->pool, map, &source->since, *leaf, &set);
		else
			map_blocks_from(map, *leaf, 0, &set);
		for (struct block_run run = { 0 }; block_set_next(&set, &run);) {
			if (*leaf * LEAF_BYTES + run.first * BLOCK_BYTES != end) {
				write_range(w, start, end);
				start = *leaf * LEAF_BYTES + run.first * BLOCK_BYTES;
				written++;
			}
			end = *leaf * LEAF_BYTES + run.end * BLOCK_BYTES;
		}
		fiber_pace();
	}
	write_range(w, start, end);
	reading->users--;
	return has_more;
}

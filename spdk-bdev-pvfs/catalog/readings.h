/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A *reading* lets one client copy a snapshot, or some volumes as they were at one instant. Each of
 * its *sources* is served read-only on a socket of its own, as a job. It is in no listing of
 * volumes or snapshots, and ends with its client, its pools or this program.
 */
#pragma once

#include "params.h"
#include "pool/snapshots.h"
#include "records.h"

struct source {
	char name[ORIGIN_MAX + 1];
	struct snapshot_order *loan; /* or NULL for a snapshot that was there */
	struct pool *pool;
	struct pool_disk *snapshot;
	struct mark since; /* zeros if the client knows none of its marks */
	bool is_exact;	   /* the ranges that it calls changed have no block that has not */
	unsigned int recalls;
	struct pvfs_counters *counters;
	struct pvfs_volume *volume;
};

struct reading {
	struct job job;
	const void *client;    /* is only compared */
	struct pvfs_error end; /* why it is ending */
	bool is_ending;
	unsigned int users; /* fibers, for which its end waits */
	struct waiter woken;
	struct snapshot_order *loans;
	size_t count;
	struct source sources[];
};

struct reading_spec {
	const char *kind;		 /* of the job; it lasts for ever */
	const char *snapshot;		 /* or NULL, for `volumes` */
	const struct name_list *volumes; /* of one VM or several */
	bool marks;			 /* the volumes, for the next backup */
	const struct name_list *since;	 /* earlier marks, in hexadecimal; or NULL */
};

/* For a fiber that holds the catalog's lock. The caller gives it its client before any wait. */
struct reading *catalog_begin_reading(const struct reading_spec *spec, struct pvfs_error *error);

/* The rest needs no lock. NULL, with the reason, once it is ending. */
struct reading *reading_find(uint64_t job, struct pvfs_error *error);
/* With a `failure` of NULL it has succeeded. Its job goes when all is tidied up. */
void reading_end(struct reading *reading, const struct pvfs_error *failure);
void readings_abandon(const void *client);
bool job_is_reading(const struct job *job);

/*
 * For a fiber: writes the starts and lengths of some ranges with data, or with changed data, from
 * `*leaf` on. False after the last.
 */
bool reading_write_ranges(struct reading *reading, const struct source *source, bool changed,
			  uint64_t *leaf, struct spdk_json_write_ctx *w);

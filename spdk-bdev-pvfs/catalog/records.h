/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The pools and volumes that should exist, online or not. The state file is a copy of this, except
 * that a pool's own metadata has the last word on its volumes.
 *
 * All of catalog/ is for the application thread, and the catalog owns its records. A fiber holds
 * `catalog.lock` through any change. Listings take no lock.
 */
#pragma once

#include "pool/disks.h"
#include "stack/stack.h"
#include "volume/volume.h"

/* A base bdev, and how to make it again. */
struct base {
	char *bdev;
	char *device;	 /* the physical one that it was declared to be on, or NULL */
	char *recipe;	 /* a JSON array of RPC calls, or NULL */
	bool removed;	 /* and not yet let go of */
	bool was_memory; /* so making it again would give a running guest a disk of zeros */
};

/* Those that a pool had when it was last online. `names` is NULL if they are not known. */
struct snapshot_names {
	char (*names)[ORIGIN_MAX + 1]; /* as VOLUME@NAME */
	size_t count;
};

struct pool_record {
	char name[PVFS_NAME_MAX + 1];
	struct spdk_uuid uuid;
	struct base base;
	struct base mirror; /* its second drive, or zeros */
	struct key_source key;
	uint64_t scrub_interval_s; /* 0 is never */
	bool leaving;		   /* to be left out of the state file */
	struct pool_stack *stack;  /* NULL while offline, */
	struct pvfs_error why;	   /* for this reason */
	struct snapshot_names snapshots;
	struct waiter tried; /* the reconciler's */
	TAILQ_ENTRY(pool_record) link;
};

/* Zeros are none. */
struct move_plan {
	struct spdk_uuid target;
	uint64_t id; /* random, and another for each attempt */
};

struct volume_record {
	char name[PVFS_NAME_MAX + 1];
	struct spdk_uuid uuid;
	char serial[PVFS_SERIAL_LENGTH + 1];
	struct vm *vm;
	struct pvfs_counters *counters;
	uint64_t size;
	uint32_t block_size;
	bool read_only, thin;
	struct pvfs_grant grant;
	struct pool_record *pool; /* or NULL, for `base` */
	struct pool_disk *disk;	  /* while that pool is online */
	struct base base;
	bool leaving;			  /* to be left out of the state file */
	struct pvfs_volume *volume;	  /* NULL while offline, */
	struct pvfs_error why;		  /* for this reason */
	char draft_of[PVFS_NAME_MAX + 1]; /* the name that its import will give it, or empty */
	const void *importer;		  /* a draft's, or NULL once that has gone */
	struct move_plan move;
	bool is_unclaimed; /* it was found leaving its pool, and is left out of the state file */
	struct job job;	   /* its import or its move, while that has an id */
	uint64_t order;	   /* grows along the list */
	TAILQ_ENTRY(volume_record) link;
};

static inline bool volume_is_draft(const struct volume_record *record)
{
	return *record->draft_of;
}

extern struct catalog {
	TAILQ_HEAD(, pool_record) pools;
	TAILQ_HEAD(, volume_record) volumes;
	unsigned int volume_count;
	uint64_t volumes_added;
	struct fiber_lock lock;
	bool state_is_stale; /* the reconciler is to save it */
	bool stopping;	     /* no further change may begin */
	char *state_path;    /* NULL in a program that keeps no state, */
	char *state_folder;  /* as is this */
	const char *journal_folder;
} catalog;

/* A spec is what a new record is made from. The caller keeps its strings. */
struct base_spec {
	const char *bdev, *device, *recipe;
};

struct pool_spec {
	const char *name; /* NULL until an import has read it from the drive */
	struct spdk_uuid uuid;
	struct base_spec base, mirror;
	struct key_source key;
	uint64_t scrub_interval_s;
	bool has_scrub_interval;
};

struct volume_spec {
	const char *name, *vm;
	const char *pool; /* or NULL, for `base` */
	struct base_spec base;
	const char *draft_of;  /* NULL unless it is a draft */
	struct spdk_uuid uuid; /* zeros ask for a random one */
	bool has_uuid;	       /* the operator gave one */
	uint64_t size;
	uint32_t block_size; /* 0 follows the device */
	bool thin, read_only;
	struct pvfs_grant grant;
	struct move_plan move;
};

/* Adding checks that the name is free. */
struct pool_record *pool_record_add(const struct pool_spec *spec, struct pvfs_error *error);
struct volume_record *volume_record_add(const struct volume_spec *spec, struct pvfs_error *error);
/* Also frees the one that it had, unless it fails. */
int pool_record_set_key(struct pool_record *record, const struct key_source *key,
			struct pvfs_error *error);
/* These must be offline. A pool's volumes go with it. */
void pool_record_remove(struct pool_record *record);
void volume_record_remove(struct volume_record *record);
/* NULL, and a message if there is an `error`, when there is none of that name. */
struct pool_record *pool_record_find(const char *name, struct pvfs_error *error);
struct volume_record *volume_record_find(const char *name, struct pvfs_error *error);
struct pool_record *pool_record_with_uuid(const struct spdk_uuid *uuid);
struct volume_record *volume_record_with_uuid(const struct spdk_uuid *uuid);
int volume_name_check_free(const char *name, struct pvfs_error *error);
/* A remote base may have grown since the volume came online. */
uint64_t volume_record_size(const struct volume_record *record);
/* The members that the state file and listings share. */
void pool_record_write(const struct pool_record *record, struct spdk_json_write_ctx *w);
void volume_record_write(const struct volume_record *record, struct spdk_json_write_ctx *w);
void base_write(const struct base *base, struct spdk_json_write_ctx *w);
/* Its drives and its key: what an import is given. */
void pool_record_write_sources(const struct pool_record *record, struct spdk_json_write_ctx *w);
void grant_write(const struct pvfs_grant *grant, struct spdk_json_write_ctx *w);

/* For a fiber without the lock: paces it, and gives the record after this one, which may be gone.
 */
const struct volume_record *volume_record_next_paced(const struct volume_record *record);

/* Each fails with the reason that an operator is given. */
int refuse_if_draft(const struct volume_record *record, struct pvfs_error *error);
/* Closing a remote volume would wait for its storage, and hold up all other changes. */
int refuse_if_waiting(const struct volume_record *record, struct pvfs_error *error);
/* A clone of an older snapshot may have taken a deleted volume's name, and so its snapshots. */
int refuse_if_larger(const struct pool_disk *snapshot, const struct pool_disk *volume,
		     struct pvfs_error *error);
int refuse_if_attached(const struct volume_record *record, struct pvfs_error *error);

/* NULL, with the reason, while it is offline. */
struct pool *pool_if_online(const struct pool_record *record, struct pvfs_error *error);

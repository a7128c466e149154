/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The pools and volumes that should exist, online or not. The state file is a copy of this, except
 * that a pool's own table has the last word on its volumes.
 *
 * A fiber holds `catalog.lock` through any change. Listings take no lock.
 */
#pragma once

#include "arguments.h"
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
	char (*names)[PVFS_NAME_MAX + 1];
	size_t count;
};

struct pool_record {
	char name[PVFS_NAME_MAX + 1];
	struct spdk_uuid uuid;
	struct base base;
	bool leaving;	       /* to be left out of the state file */
	struct pool *pool;     /* NULL while offline, */
	struct pvfs_error why; /* for this reason */
	struct snapshot_names snapshots;
	struct waiter tried; /* the keeper's */
	TAILQ_ENTRY(pool_record) link;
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
	struct base base;
	bool leaving;			  /* to be left out of the state file */
	struct pvfs_volume *volume;	  /* NULL while offline, */
	struct pvfs_error why;		  /* for this reason */
	char draft_of[PVFS_NAME_MAX + 1]; /* the name that its import will give it, or empty */
	const void *importer;		  /* a draft's, or NULL once that has gone */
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
	struct fiber_lock lock;
	char *state_path, *rpc_socket; /* NULL in a program that keeps no state */
} catalog;

/* records.c. Adding checks that the name is free, and takes the strings of a base from `from`. */
struct pool_record *pool_record_add(struct arguments *from, struct pvfs_error *error);
struct volume_record *volume_record_add(struct arguments *from, struct pvfs_error *error);
/* These must be offline. A pool's volumes go with it. */
void pool_record_remove(struct pool_record *record);
void volume_record_remove(struct volume_record *record);
/* NULL, and a message if there is an `error`, when there is none of that name. */
struct pool_record *pool_record_find(const char *name, struct pvfs_error *error);
struct volume_record *volume_record_find(const char *name, struct pvfs_error *error);
int volume_name_check_free(const char *name, struct pvfs_error *error);
/* A remote base may have grown since the volume came online. */
uint64_t volume_record_size(const struct volume_record *record);
/* The members that the state file and listings share. */
void pool_record_write(const struct pool_record *record, struct spdk_json_write_ctx *w);
void volume_record_write(const struct volume_record *record, struct spdk_json_write_ctx *w);
void base_write(const struct base *base, struct spdk_json_write_ctx *w);
void grant_write(const struct pvfs_grant *grant, struct spdk_json_write_ctx *w);

/* snapshot_names.c. A `reference` is NAME or POOL/NAME, and is refused if it could mean several. */
struct pool_disk *snapshot_find(const char *reference, struct pool_record **in,
				struct pvfs_error *error);
int snapshot_name_check_free(const char *name, const struct pool_record *besides,
			     struct pvfs_error *error);
void snapshot_names_remember(struct pool_record *record);
/* The elements of the state file's `snapshots`: all of them, and one. */
void snapshot_names_write(struct spdk_json_write_ctx *w);
int snapshot_names_read(const struct spdk_json_val *object, struct pvfs_error *error);

/* drafts.c. An `importer` is only compared. Abandoning is also for outside fibers. */
void draft_set_importer(const char *name, const void *importer);
void drafts_abandon(const void *importer);
void drafts_delete_abandoned(void);
/* For a pool that has just been loaded. */
void drafts_delete_from(struct pool *pool);

/* online.c. A failure to come online is left in the record's `why`. */
int pool_bring_online(struct pool_record *record, const struct pool_format *format);
int volume_bring_online(struct volume_record *record);
/* Adds and drops the records of a pool's volumes, to match its table. */
int pool_match_records(struct pool_record *record, struct pvfs_error *error);
struct pool_disk *volume_disk(const struct volume_record *record);
void pool_take_offline(struct pool_record *record);
void volume_take_offline(struct volume_record *record);

/* keeper.c: follows bases as they go and return. */
int keeper_start(void);
void keeper_wake(void);
/* Begins to bring the records of the state file online. The second waits for that first attempt. */
int keeper_restore(void);
void keeper_wait_until_ready(void);
/* Takes all offline, and then calls spdk_bdev_module_fini_start_done(). */
void keeper_stop(void);
bool keeper_is_stopping(void);

/* state.c. Saving returns when the file is durable. */
int state_save(struct pvfs_error *error);
/* For a change that a pool has recorded, and that its next loading brings to the state file. */
void state_save_or_warn(void);

/* own_rpc.c: sends {"method": ..., "params": ...} and frees it. Gives the answer to free, or NULL.
 */
char *own_rpc(char *call);

/* census.c. Taking is also for outside fibers. */
void census_take(void);
void census_stop(void);

/* health.c. A report has the drives that were watched since the last one, and forgets the others.
 */
struct pvfs_drive_facts;
void health_watch(const struct pvfs_device *device);
unsigned int health_report(struct pvfs_drive_facts *facts);
void health_stop(void);

/* recipe.c */
char *recipe_for(struct spdk_bdev *bdev);
int recipe_follow(const char *recipe, struct pvfs_error *error);
bool recipe_is_remote(const char *recipe);
/* Whether the bdev or key that it makes is there. */
bool recipe_call_is_done(const struct spdk_json_val *call);

/* reaching.c: tries in the background, and wakes the keeper if it works. `why` is the last try's.
 */
void reach_for(const struct base *base, struct pvfs_error *why);
void reaching_stop(void);

/* The RPCs' work, under the lock: volumes.c, drafts.c, keys.c, then pools.c. */
int catalog_create_volume(struct arguments *arguments, struct pvfs_error *error);
int catalog_clone_volume(struct arguments *arguments, struct pvfs_error *error);
int catalog_resize_volume(struct arguments *arguments, struct pvfs_error *error);
int catalog_delete_volume(struct arguments *arguments, struct pvfs_error *error);
int catalog_allow_client(struct arguments *arguments, struct pvfs_error *error);
int catalog_set_vm(struct arguments *arguments, struct pvfs_error *error);

int catalog_begin_import(struct arguments *arguments, struct pvfs_error *error);
int catalog_finish_import(struct arguments *arguments, struct pvfs_error *error);

int catalog_store_key(struct arguments *arguments, struct pvfs_error *error);
int catalog_forget_key(struct arguments *arguments, struct pvfs_error *error);

int catalog_create_pool(struct arguments *arguments, struct pvfs_error *error);
int catalog_import_pool(struct arguments *arguments, struct pvfs_error *error);
int catalog_remove_pool(struct arguments *arguments, struct pvfs_error *error);
int catalog_create_snapshot(struct arguments *arguments, struct pvfs_error *error);
int catalog_delete_snapshot(struct arguments *arguments, struct pvfs_error *error);
int refuse_if_draft(const struct volume_record *record, struct pvfs_error *error);
int refuse_if_attached(const struct volume_record *record, struct pvfs_error *error);
/* NULL, with the reason, unless it is in a pool that is online. */
struct pool_disk *disk_if_online(const struct volume_record *record, struct pvfs_error *error);
struct pool *pool_if_online(const struct pool_record *record, struct pvfs_error *error);

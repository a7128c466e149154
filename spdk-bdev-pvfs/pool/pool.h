/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A pool: a device cut into clusters, and the disks (volumes and snapshots) that own them.
 *
 * Reactors see only each volume's map, and never wait for metadata unless a request needs a
 * cluster. Three rules keep a map true on the drive:
 *
 * 1. A cluster is filled, with zeros or the snapshot's data, before the commit that records it.
 * 2. It enters a map only after that commit.
 * 3. It leaves the map, and requests that saw it there drain, before the commit that frees it.
 *
 * All is for fibers unless it says otherwise.
 */
#pragma once

#include "store.h"
#include "support/mailbox.h"

enum disk_kind { DISK_FREE, DISK_VOLUME, DISK_SNAPSHOT };

/* A row of the table in the image. */
struct disk_entry {
	struct spdk_uuid uuid;
	uint64_t size;
	uint64_t created; /* Unix time */
	uint32_t block_size;
	uint8_t kind;
	uint8_t thin;
	uint8_t read_only;
	uint8_t draft; /* an import that has not finished */
	uint8_t padding[24];
	char name[PVFS_NAME_MAX + 1];
	char vm[PVFS_VM_NAME_MAX + 1];
	char origin[PVFS_NAME_MAX + 1]; /* the volume of a snapshot, or the snapshot of a clone */
	uint8_t reserved[64];
};

/* A map's element: the cluster's place in the pool, or 0 for zeros, and whether it may be written.
 */
#define MAP_OWNED (UINT32_C(1) << 31)
#define MAP_PLACE(element) ((element) & ~MAP_OWNED)

struct pool_disk {
	/* Reactors read these three, and the holder of the pool's lock writes them. */
	_Atomic(_Atomic uint32_t *) map; /* NULL for a snapshot */
	atomic_bool releases;		 /* discarding a whole cluster frees it */
	struct pool *pool;

	struct disk_entry *entry;
	struct spdk_lvol *lvol;
	uint64_t filled; /* a thick volume has a place for each cluster below this */
	TAILQ_ENTRY(pool_disk) link;
};

/* Its address is also its SPDK io_device, whose channels are `struct pool_channel`. */
struct pool {
	uint64_t data_offset;
	uint32_t cluster_shift;
	struct pvfs_device device;
	struct mailbox allocator_mail;

	/* Held from the first change of the image until its commit. */
	struct fiber_lock lock;
	struct spdk_io_channel *channel; /* the application thread's */
	struct image image;
	struct store store;
	TAILQ_HEAD(, pool_disk) disks;
	/* Set when memory and drive may differ. Then nothing more is committed. */
	int failure;

	struct pvfs_io *needy, **needy_end; /* requests that wait for the allocator */
	void *cluster_buffer;
	struct waiter allocator_work, allocator_ended, unregistered;
	enum pool_warning { POOL_ROOMY, POOL_NEARLY_FULL, POOL_FULL } warned;
	bool allocator_runs, closing;
};

struct pool_channel {
	struct pvfs_device_channel device;
	unsigned int epoch;
	unsigned int in_device[2];	    /* requests, by the epoch in which they read the map */
	struct spdk_io_channel_iter *drain; /* waits for the other epoch's */
	struct mailbox resumed;
};

struct pool_format {
	const char *name;
	uint32_t cluster_bytes;
	bool force;
};

struct pool_space {
	uint64_t size, used;
	uint64_t reserved; /* free, but promised to thick volumes */
};

/* In the middle of a snapshot's deletion, a volume may for a moment own less than it will. */
static inline uint64_t pool_space_available(struct pool_space space)
{
	return space.used + space.reserved < space.size ? space.size - space.used - space.reserved :
							  0;
}

/* pool.c. With NULL for `format`, the pool on the device is loaded. Otherwise a new one is made in
 * memory, and the device is left alone until pool_write_new(), which must come before any change.
 */
struct pool *pool_open(const struct device_options *base, const struct pool_format *format,
		       struct pvfs_error *error);
int pool_write_new(struct pool *pool, struct pvfs_error *error);
/* No volume of it may be open. */
void pool_close(struct pool *pool);
/* Also outside fibers. */
struct pool_space pool_space(const struct pool *pool);
uint32_t pool_usable_pages(uint32_t clusters, uint32_t disks);
/* With the lock held. The first is for an error after which the image cannot be trusted. */
int pool_fail(struct pool *pool, int rc);
int pool_commit(struct pool *pool);

/* disk.c. `entry` gives all of the new disk but its kind, its age and what it takes from `from`. */
int disks_load(struct pool *pool);
void disks_free(struct pool *pool);
uint64_t disk_allocated_bytes(const struct pool_disk *disk);
uint64_t disk_clusters(const struct pool_disk *disk);
struct pool_disk *disk_create(struct pool *pool, const struct disk_entry *entry,
			      struct pvfs_error *error);
struct pool_disk *disk_snapshot(struct pool_disk *from, const struct disk_entry *entry,
				struct pvfs_error *error);
struct pool_disk *disk_clone(struct pool_disk *from, const struct disk_entry *entry,
			     struct pvfs_error *error);
int disk_grow(struct pool_disk *disk, uint64_t size, struct pvfs_error *error);
/* Makes a draft a volume of that name, and all that was written to it durable. */
int disk_publish(struct pool_disk *disk, const char *name, struct pvfs_error *error);
/* Its volume must be closed. */
int disk_delete(struct pool_disk *disk, struct pvfs_error *error);

/* allocator.c */
int allocator_start(struct pool *pool);
void allocator_wake(struct pool *pool);
void allocator_stop(struct pool *pool);
/* Tells the drive that clusters are unused. With the lock held, after the commit that freed them.
 */
void allocator_trim(struct pool *pool, const _Atomic uint32_t *elements, uint64_t count);

/* io.c. The first three are for any reactor; the range has been checked. */
void pool_submit(struct pool_channel *channel, struct pool_disk *disk, struct pvfs_io *io);
/* Whether its next piece is a discard that frees a cluster. */
bool pool_wants_release(const struct pvfs_io *io);
/* Sends a request back from the allocator, to go on or to fail. */
void pool_resume(struct pvfs_io *io, int status);
/* Waits until no request is still using what it read from a map before now. */
void pool_drain(struct pool *pool);
int pool_channel_create(void *pool, void *channel);
void pool_channel_destroy(void *pool, void *channel);

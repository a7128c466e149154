/* SPDX-License-Identifier: BSD-3-Clause */
/* Making, opening and closing pools. */
#include "pool.h"

#include "bounds.h"
#include "spdk/log.h"
#include "spdk/string.h"
#include "spdk/util.h"

#define DISKS_PER_PAGE (IMAGE_PAGE / sizeof(struct disk_entry))

_Static_assert(sizeof(struct disk_entry) == 512, "the format is fixed");

int pool_fail(struct pool *pool, int rc)
{
	if (rc && !pool->failure) {
		pool->failure = rc;
		SPDK_ERRLOG(
			"pool %s allocates and changes nothing more until it is loaded again: %s\n",
			pool->image.header.name, spdk_strerror(-rc));
	}
	return pool->failure;
}

int pool_commit(struct pool *pool)
{
	return pool->failure ?: pool_fail(pool, image_commit(&pool->image));
}

struct pool_space pool_space(const struct pool *pool)
{
	uint64_t size = store_data_clusters(&pool->store), reserved = 0;
	const struct pool_disk *disk;

	TAILQ_FOREACH(disk, &pool->disks, link) {
		if (disk->entry->kind == DISK_VOLUME && !disk->entry->thin)
			reserved += disk_clusters(disk) - store_owned_clusters(disk->lvol);
	}
	return (struct pool_space){
		.size = size << pool->cluster_shift,
		.used = (size - store_free_clusters(&pool->store)) << pool->cluster_shift,
		.reserved = reserved << pool->cluster_shift,
	};
}

uint32_t pool_usable_pages(uint32_t clusters, uint32_t disks)
{
	/* One more disk's worth is the store's own. */
	return (disks + 1) * store_lvol_pages(1) + POOL_OVERCOMMIT * store_lvol_pages(clusters);
}

static int plan(const struct pool *pool, const struct pool_format *format,
		struct image_header *header, struct pvfs_error *error)
{
	const char *base = pool->device.bdev->name;
	uint64_t whole = pool->device.size / format->cluster_bytes;
	uint32_t disks = (uint32_t)spdk_min(spdk_max(whole / 4, POOL_MIN_DISKS), POOL_MAX_DISKS);

	if (whole > POOL_MAX_CLUSTERS)
		return pvfs_fail(error, -EFBIG,
				 "bdev '%s' has over %u clusters: raise 'cluster_kib'", base,
				 POOL_MAX_CLUSTERS);

	*header = (struct image_header){
		.cluster_bytes = format->cluster_bytes,
		.table_pages = (uint32_t)spdk_divide_round_up(disks, DISKS_PER_PAGE),
	};
	uint32_t usable = pool_usable_pages((uint32_t)whole, header->table_pages * DISKS_PER_PAGE);

	/* The store will have fewer clusters than these, and its rounding adds up to 1% of them. */
	header->store_pages =
		store_image_pages((uint32_t)spdk_max(whole, 1), usable) + (uint32_t)(whole / 100);

	uint64_t before_data = image_data_offset(header) / format->cluster_bytes;
	uint64_t in_store = spdk_divide_round_up((uint64_t)header->store_pages * IMAGE_PAGE,
						 format->cluster_bytes);

	if (whole <= before_data + in_store)
		return pvfs_fail(error, -ENOSPC,
				 "bdev '%s' is too small for a pool with clusters of %u KiB", base,
				 format->cluster_bytes >> 10);
	header->clusters = (uint32_t)(whole - before_data);
	header->store_pages = store_image_pages(
		header->clusters,
		pool_usable_pages(header->clusters, header->table_pages * DISKS_PER_PAGE));
	spdk_uuid_generate(&header->uuid);
	snprintf(header->name, sizeof(header->name), "%s", format->name);
	return 0;
}

static int make_new(struct pool *pool, const struct pool_format *format, struct pvfs_error *error)
{
	struct image_header header;

	if (plan(pool, format, &header, error) ||
	    image_format(&pool->image, &header, format->force, error))
		return error->code;

	int rc = store_format(
		&pool->store, &pool->image,
		pool_usable_pages(header.clusters, header.table_pages * DISKS_PER_PAGE));

	return rc ? pvfs_fail(error, rc, "cannot make the lvol store: %s", spdk_strerror(-rc)) : 0;
}

int pool_write_new(struct pool *pool, struct pvfs_error *error)
{
	int rc = image_erase_device(&pool->image) ?: image_commit(&pool->image);

	return rc ? pvfs_fail(error, rc, "cannot write the pool, and may have erased bdev '%s': %s",
			      pool->device.bdev->name, spdk_strerror(-rc)) :
		    0;
}

static int load(struct pool *pool, struct pvfs_error *error)
{
	if (image_load(&pool->image, error))
		return error->code;

	int rc = store_load(&pool->store, &pool->image);

	if (rc == -EEXIST)
		return pvfs_fail(error, rc, "this pool, or a copy of it, is already open");
	return rc ? pvfs_fail(error, rc, "cannot load the lvol store: %s", spdk_strerror(-rc)) : 0;
}

static int start(struct pool *pool, const struct pool_format *format, struct pvfs_error *error)
{
	pool->channel = spdk_get_io_channel(pool);
	if (!pool->channel)
		return pvfs_fail(error, -ENOMEM, "cannot get a channel to bdev '%s'",
				 pool->device.bdev->name);

	struct pool_channel *channel = spdk_io_channel_get_ctx(pool->channel);

	if (image_init(&pool->image, &channel->device, error) ||
	    (format ? make_new(pool, format, error) : load(pool, error)))
		return error->code;
	pool->data_offset = image_data_offset(&pool->image.header);
	pool->cluster_shift = spdk_u32log2(pool->image.header.cluster_bytes);

	int rc = disks_load(pool) ?: allocator_start(pool);

	return rc ? pvfs_fail(error, rc, "cannot load the pool's volumes: %s", spdk_strerror(-rc)) :
		    0;
}

struct pool *pool_open(const struct device_options *base, const struct pool_format *format,
		       struct pvfs_error *error)
{
	struct pool *pool = calloc(1, sizeof(*pool));

	if (!pool) {
		pvfs_fail(error, -ENOMEM, "out of memory");
		return NULL;
	}
	if (device_open(&pool->device, base, error)) {
		free(pool);
		return NULL;
	}
	fiber_lock_init(&pool->lock);
	TAILQ_INIT(&pool->disks);
	spdk_io_device_register(pool, pool_channel_create, pool_channel_destroy,
				sizeof(struct pool_channel), "pvfs_pool");

	if (start(pool, format, error) == 0)
		return pool;
	pool_close(pool);
	return NULL;
}

static void channels_gone(void *io_device)
{
	waiter_done(&((struct pool *)io_device)->unregistered, 0);
}

void pool_close(struct pool *pool)
{
	allocator_stop(pool);
	disks_free(pool);
	if (pool->store.lvs)
		store_unload(&pool->store);
	image_destroy(&pool->image);
	if (pool->channel)
		spdk_put_io_channel(pool->channel);
	spdk_io_device_unregister(pool, channels_gone);
	waiter_wait(&pool->unregistered);
	device_close(&pool->device);
	free(pool);
}

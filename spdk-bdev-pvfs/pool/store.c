/* SPDX-License-Identifier: BSD-3-Clause */
#include "store.h"

#include "spdk/util.h"
#include "spdk_internal/lvolstore.h"
#include "store_device.h"

/* An extent page lists this many clusters, and a page of an lvol's own lists over 400 of those. */
#define CLUSTERS_PER_EXTENT_PAGE 512
#define EXTENT_PAGES_PER_PAGE 400
#define BITS_PER_PAGE (8 * IMAGE_PAGE)

/* What the store would read and write as data. */
static uint8_t no_data[IMAGE_PAGE];

/* A call that gives an object. */
struct call {
	struct waiter waiter;
	void *object;
};

static void lvs_done(void *context, struct spdk_lvol_store *lvs, int rc)
{
	struct call *call = context;

	call->object = lvs;
	waiter_done(&call->waiter, rc);
}

static void lvol_done(void *context, struct spdk_lvol *lvol, int rc)
{
	struct call *call = context;

	call->object = lvol;
	waiter_done(&call->waiter, rc);
}

static int wait_for_lvol(struct call *call, struct spdk_lvol **lvol)
{
	int rc = waiter_wait(&call->waiter);

	*lvol = call->object;
	return rc;
}

struct lvol_name {
	char text[SPDK_UUID_STRING_LEN];
};

static struct lvol_name name_of(const struct spdk_uuid *uuid)
{
	struct lvol_name name;

	spdk_uuid_fmt_lower(name.text, sizeof(name.text), uuid);
	return name;
}

static uint64_t blocks_per_cluster(const struct store *store)
{
	return store->image->header.cluster_bytes / IMAGE_PAGE;
}

/* The store takes its count of pages as a percentage of its clusters. */
static uint32_t percentage(uint32_t clusters, uint32_t usable)
{
	return (uint32_t)spdk_divide_round_up(100ULL * usable, clusters);
}

uint32_t store_image_pages(uint32_t clusters, uint32_t usable)
{
	uint32_t pages = (uint32_t)((uint64_t)percentage(clusters, usable) * clusters / 100);

	/* Before them come a super block and three bitmaps. */
	return pages + 1 + 3 * (2 + spdk_max(pages, clusters) / BITS_PER_PAGE);
}

uint32_t store_lvol_pages(uint64_t clusters)
{
	uint64_t extents = spdk_divide_round_up(clusters, CLUSTERS_PER_EXTENT_PAGE);

	/* Its own pages are there twice while they are rewritten. */
	return (uint32_t)(extents + 2 * (1 + extents / EXTENT_PAGES_PER_PAGE));
}

static int finish_opening(struct store *store, struct call *call)
{
	int rc = waiter_wait(&call->waiter);
	struct spdk_lvol *lvol, *opened;

	if (rc) {
		waiter_wait(&store->released);
		return rc;
	}
	store->lvs = call->object;
	store->metadata_blocks = (store->image->header.clusters - store_data_clusters(store)) *
				 blocks_per_cluster(store);
	store->channel = spdk_bs_alloc_io_channel(store->lvs->blobstore);
	rc = store->channel ? 0 : -ENOMEM;

	TAILQ_FOREACH(lvol, &store->lvs->lvols, link) {
		spdk_lvol_open(lvol, lvol_done, call);
		rc = wait_for_lvol(call, &opened) ?: rc;
	}
	if (rc)
		store_unload(store);
	return rc;
}

int store_format(struct store *store, struct image *image, uint32_t usable_pages)
{
	struct lvol_name name = name_of(&image->header.uuid);
	struct spdk_lvs_opts options;
	struct call call = { 0 };

	store_device_init(store, image);
	spdk_lvs_opts_init(&options);
	memcpy(options.name, name.text, sizeof(name.text));
	options.cluster_sz = image->header.cluster_bytes;
	options.clear_method = LVS_CLEAR_WITH_NONE;
	options.md_page_size = IMAGE_PAGE;
	options.num_md_pages_per_cluster_ratio = percentage(image->header.clusters, usable_pages);
	return spdk_lvs_init(&store->device, &options, lvs_done, &call) ?:
		       finish_opening(store, &call);
}

int store_load(struct store *store, struct image *image)
{
	struct call call = { 0 };

	store_device_init(store, image);
	spdk_lvs_load(&store->device, lvs_done, &call);
	return finish_opening(store, &call);
}

static int close_lvol(struct spdk_lvol *lvol)
{
	struct waiter closed = { 0 };

	spdk_lvol_close(lvol, waiter_done, &closed);
	return waiter_wait(&closed);
}

void store_unload(struct store *store)
{
	struct waiter unloaded = { 0 };
	struct spdk_lvol *lvol;

	if (store->channel)
		spdk_bs_free_io_channel(store->channel);
	TAILQ_FOREACH(lvol, &store->lvs->lvols, link) {
		if (lvol->ref_count)
			close_lvol(lvol);
	}
	if (spdk_lvs_unload(store->lvs, waiter_done, &unloaded) == 0 && waiter_wait(&unloaded) == 0)
		waiter_wait(&store->released);
	store->lvs = NULL;
}

uint64_t store_free_clusters(const struct store *store)
{
	return spdk_bs_free_cluster_count(store->lvs->blobstore);
}

uint64_t store_data_clusters(const struct store *store)
{
	return spdk_bs_total_data_cluster_count(store->lvs->blobstore);
}

struct spdk_lvol *store_find(const struct store *store, const struct spdk_uuid *uuid)
{
	return spdk_lvol_get_by_names(store->lvs->name, name_of(uuid).text);
}

/*
 * To whole extent pages. An lvol inherits a deleted snapshot's last page as it is, and if that is
 * shorter than its own would be, the store cannot load it again.
 */
static uint64_t padded(const struct store *store, uint64_t size)
{
	return SPDK_ALIGN_CEIL(size, (uint64_t)CLUSTERS_PER_EXTENT_PAGE *
					     store->image->header.cluster_bytes);
}

int store_create(struct store *store, const struct spdk_uuid *uuid, uint64_t size,
		 struct spdk_lvol **made)
{
	struct call call = { 0 };

	return spdk_lvol_create(store->lvs, name_of(uuid).text, padded(store, size), true, LVOL_CLEAR_WITH_NONE, lvol_done, &call) ?:
		       wait_for_lvol(&call, made);
}

int store_snapshot(struct spdk_lvol *origin, const struct spdk_uuid *uuid, struct spdk_lvol **made)
{
	struct call call = { 0 };

	spdk_lvol_create_snapshot(origin, name_of(uuid).text, lvol_done, &call);
	return wait_for_lvol(&call, made);
}

int store_clone(struct spdk_lvol *snapshot, const struct spdk_uuid *uuid, struct spdk_lvol **made)
{
	struct call call = { 0 };

	spdk_lvol_create_clone(snapshot, name_of(uuid).text, lvol_done, &call);
	return wait_for_lvol(&call, made);
}

int store_resize(const struct store *store, struct spdk_lvol *lvol, uint64_t size)
{
	struct waiter resized = { 0 };

	spdk_lvol_resize(lvol, padded(store, size), waiter_done, &resized);
	return waiter_wait(&resized);
}

int store_delete(struct spdk_lvol *lvol)
{
	struct waiter deleted = { 0 };
	int rc = close_lvol(lvol);

	if (rc)
		return rc;
	spdk_lvol_destroy(lvol, waiter_done, &deleted);
	return waiter_wait(&deleted);
}

struct spdk_lvol *store_parent(const struct spdk_lvol *lvol)
{
	spdk_blob_id id = spdk_blob_get_parent_snapshot(lvol->lvol_store->blobstore, lvol->blob_id);
	struct spdk_lvol *parent;

	TAILQ_FOREACH(parent, &lvol->lvol_store->lvols, link) {
		if (parent->blob_id == id)
			break;
	}
	return parent;
}

uint64_t store_clusters(const struct spdk_lvol *lvol)
{
	return spdk_blob_get_num_clusters(lvol->blob);
}

uint64_t store_owned_clusters(const struct spdk_lvol *lvol)
{
	/* There is none for a disk whose deletion failed. */
	return lvol ? spdk_blob_get_num_allocated_clusters(lvol->blob) : 0;
}

uint64_t store_next_owned(const struct store *store, const struct spdk_lvol *lvol, uint64_t index)
{
	uint64_t block =
		spdk_blob_get_next_allocated_io_unit(lvol->blob, index * blocks_per_cluster(store));

	return block == UINT64_MAX ? UINT64_MAX : block / blocks_per_cluster(store);
}

/* The store has no call for this, but a read shows us. */
uint32_t store_locate(struct store *store, const struct spdk_lvol *lvol, uint64_t index)
{
	struct waiter read = { 0 };

	store->last_data_block = 0;
	spdk_blob_io_read(lvol->blob, store->channel, no_data, index * blocks_per_cluster(store), 1,
			  waiter_done, &read);
	return waiter_wait(&read) ? 0 :
				    (uint32_t)(store->last_data_block / blocks_per_cluster(store));
}

int store_allocate(struct store *store, const struct spdk_lvol *lvol, uint64_t index)
{
	struct waiter written = { 0 };

	spdk_blob_io_write(lvol->blob, store->channel, no_data, index * blocks_per_cluster(store),
			   1, waiter_done, &written);
	return waiter_wait(&written);
}

int store_release(struct store *store, const struct spdk_lvol *lvol, uint64_t index)
{
	struct waiter released = { 0 };

	spdk_blob_io_unmap(lvol->blob, store->channel, index * blocks_per_cluster(store),
			   blocks_per_cluster(store), waiter_done, &released);
	return waiter_wait(&released);
}

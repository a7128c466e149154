/* SPDX-License-Identifier: BSD-3-Clause */
#include "format1.h"

#include "io/awaited.h"
#include "load.h"
#include "spdk/crc32.h"
#include "spdk/env.h"
#include "spdk/util.h"

#define IMAGES_OFFSET (UINT64_C(1) << 20)
#define MAX_IMAGE_PAGES (UINT32_C(1) << 19)
#define MAX_OLD_CLUSTERS (UINT32_C(1) << 24)
#define MAX_OLD_CLUSTER_BYTES (UINT32_C(64) << 20)
#define MAX_ROWS 2048
#define READ_PAGES 32

/* A row of the table of volumes and snapshots. */
struct row {
	struct spdk_uuid uuid;
	uint64_t size, created;
	uint32_t block_size;
	uint8_t kind, thin, read_only, draft;
	uint8_t padding[24];
	char name[PVFS_NAME_MAX + 1], vm[PVFS_VM_NAME_MAX + 1], origin[PVFS_NAME_MAX + 1];
	uint8_t reserved[64];
};

/* The rest of the image is the metadata of an SPDK blobstore, with a blob for each row. */
#define STORE_FIRST_PAGE_AT 48 /* in its first page; the number of its pages follows */
#define NO_PAGE UINT32_MAX
#define CLUSTERS_PER_EXTENT_PAGE 512

struct store_page {
	uint32_t first_page, id_high; /* the blob's id */
	uint32_t sequence, reserved;
	uint8_t descriptors[4072];
	uint32_t next, crc;
};

enum { ATTRIBUTE = 2, INTERNAL_ATTRIBUTE = 4, EXTENT_TABLE = 5, EXTENT_PAGE = 6 };

/* A byte for its type, four for its length, and then that many. */
struct descriptor {
	const struct store_page *page;
	size_t next_at;
	uint32_t pages_seen;
	uint8_t type;
	const uint8_t *bytes;
	uint32_t length;
};

struct blob {
	const struct row *row;
	uint32_t first_page, parent_page;
	struct pool_disk *disk; /* once it is made */
};

struct old_pool {
	const struct header_prefix *header;
	struct contents *contents;
	uint64_t data_offset;
	uint8_t *image;
	const struct store_page *pages;
	uint32_t page_count;
	ARRAY_OF(struct blob) blobs;
};

static uint32_t word_at(const uint8_t *bytes)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));
	return word;
}

static uint64_t image_pages(const struct header_prefix *header)
{
	return (uint64_t)header->table_pages + header->store_pages;
}

static uint64_t image_offset(const struct header_prefix *header)
{
	return IMAGES_OFFSET + (header->generation & 1) * image_pages(header) * PAGE_BYTES;
}

static int read_image(struct old_pool *old, struct layer_channel *channel)
{
	uint64_t pages = image_pages(old->header);
	uint8_t *buffer = spdk_dma_malloc((size_t)READ_PAGES * PAGE_BYTES, PAGE_BYTES, NULL);
	uint32_t sum = 0;

	old->image = malloc(pages * PAGE_BYTES);

	int rc = buffer && old->image ? 0 : -ENOMEM;

	for (uint64_t page = 0; page < pages && !rc; page++) {
		const uint8_t *bytes = buffer + page % READ_PAGES * PAGE_BYTES;

		if (page % READ_PAGES == 0)
			rc = io_do(channel, PVFS_OP_READ,
				   image_offset(old->header) + page * PAGE_BYTES,
				   spdk_min(pages - page, READ_PAGES) * PAGE_BYTES, buffer);
		sum += spdk_crc32c_update(bytes, PAGE_BYTES, ~(uint32_t)page);
		memcpy(old->image + page * PAGE_BYTES, bytes, PAGE_BYTES);
		fiber_pace();
	}
	spdk_dma_free(buffer);
	return rc || sum == old->header->body_crc ? rc : -EUCLEAN;
}

/* Moves on to the next one in the chain of pages. */
static bool next_descriptor(const struct old_pool *old, struct descriptor *at, bool follows_chain)
{
	const size_t head = 1 + sizeof(uint32_t), room = sizeof(at->page->descriptors);

	while (at->next_at + head > room || !at->page->descriptors[at->next_at]) {
		if (!follows_chain || at->page->next >= old->page_count ||
		    ++at->pages_seen > old->page_count)
			return false;
		at->page = &old->pages[at->page->next];
		at->next_at = 0;
	}

	const uint8_t *bytes = at->page->descriptors + at->next_at;

	at->type = bytes[0];
	at->length = word_at(bytes + 1);
	at->bytes = bytes + head;
	at->next_at += head + at->length;
	return at->next_at <= room;
}

/* The lengths of its name and of its value come first. NULL unless it has that name, and is that
 * long. */
static const uint8_t *attribute_value(const struct descriptor *at, const char *name, size_t length)
{
	uint32_t name_length = (uint32_t)strlen(name);

	if (at->length < sizeof(uint32_t) + name_length + length ||
	    (uint16_t)word_at(at->bytes) != name_length ||
	    memcmp(at->bytes + sizeof(uint32_t), name, name_length) != 0)
		return NULL;
	return at->bytes + sizeof(uint32_t) + name_length;
}

static const struct row *find_row(const struct old_pool *old, const uint8_t *uuid_text)
{
	const struct row *rows = (const struct row *)old->image;
	struct spdk_uuid uuid;

	if (uuid_text[SPDK_UUID_STRING_LEN - 1] || spdk_uuid_parse(&uuid, (const char *)uuid_text))
		return NULL;
	for (size_t i = 0; i < (size_t)old->header->table_pages * PAGE_BYTES / sizeof(*rows); i++) {
		if (rows[i].kind && memcmp(&rows[i].uuid, &uuid, sizeof(uuid)) == 0)
			return &rows[i];
	}
	return NULL;
}

/* The store zeroes the first page of a blob that it deletes. */
static void find_blobs(struct old_pool *old)
{
	for (uint32_t index = 0; index < old->page_count; index++, fiber_pace()) {
		struct descriptor at = { .page = &old->pages[index] };
		struct blob blob = { .first_page = index, .parent_page = NO_PAGE };

		if (at.page->first_page != index || at.page->id_high != 1 || at.page->sequence)
			continue;
		while (next_descriptor(old, &at, true)) {
			const uint8_t *name = attribute_value(&at, "name", SPDK_UUID_STRING_LEN);
			const uint8_t *parent = attribute_value(&at, "SNAP", sizeof(uint64_t));

			if (name && at.type == ATTRIBUTE)
				blob.row = find_row(old, name);
			if (parent && at.type == INTERNAL_ATTRIBUTE)
				blob.parent_page = word_at(parent);
		}
		if (blob.row)
			ARRAY_APPEND(old->blobs, blob);
	}
}

static int assign_cluster(const struct old_pool *old, struct pool_disk *disk, uint64_t index,
			  uint32_t cluster)
{
	uint64_t bytes = old->header->cluster_bytes, start = index * bytes;
	uint64_t end = spdk_min(start + bytes, disk->entry.size);

	if (cluster >= old->header->clusters)
		return -EUCLEAN;
	for (uint64_t at = start; at < end; at += LEAF_BYTES)
		map_assign(&old->contents->forest, &disk->map, at, spdk_min(end - at, LEAF_BYTES),
			   (old->data_offset + cluster * bytes + at - start) / CLUSTER_BYTES);
	contents_settle(old->contents);
	return 0;
}

/* It has the index of its first cluster, and then where each is, or 0. */
static int take_extent_page(const struct old_pool *old, struct pool_disk *disk, uint32_t page,
			    uint64_t first)
{
	struct descriptor at = { .page = &old->pages[page] };
	int rc = 0;

	if (page >= old->page_count || !next_descriptor(old, &at, false) ||
	    at.type != EXTENT_PAGE || at.length < sizeof(uint32_t) || word_at(at.bytes) != first)
		return -EUCLEAN;
	for (size_t i = 1; i < at.length / sizeof(uint32_t) && !rc; i++) {
		uint32_t cluster = word_at(at.bytes + i * sizeof(uint32_t));

		rc = cluster ? assign_cluster(old, disk, first + i - 1, cluster) : 0;
	}
	return rc;
}

/* After the blob's size, a table has pairs: a page or 0 for none, and how many it stands for. */
static int take_clusters(const struct old_pool *old, const struct blob *blob)
{
	struct descriptor at = { .page = &old->pages[blob->first_page] };
	const size_t pair = 2 * sizeof(uint32_t);
	uint64_t first = 0;
	bool has_table = false;

	while (next_descriptor(old, &at, true)) {
		has_table |= at.type == EXTENT_TABLE;
		for (size_t i = sizeof(uint64_t); at.type == EXTENT_TABLE && i + pair <= at.length;
		     i += pair) {
			uint32_t page = word_at(at.bytes + i);
			int rc = page ? take_extent_page(old, blob->disk, page, first) : 0;

			if (rc)
				return rc;
			first += (uint64_t)word_at(at.bytes + i + sizeof(page)) *
				 CLUSTERS_PER_EXTENT_PAGE;
		}
	}
	return has_table && first * old->header->cluster_bytes >= blob->row->size ? 0 : -EUCLEAN;
}

static struct disk_entry entry_of(const struct row *row)
{
	struct disk_entry entry = {
		.uuid = row->uuid,
		.size = row->size,
		.created = row->created,
		.block_size = row->block_size,
		.kind = row->kind,
		.thin = row->thin,
		.read_only = row->read_only,
		.state = row->draft ? DISK_DRAFT : DISK_WHOLE,
	};

	memcpy(entry.name, row->name, PVFS_NAME_MAX);
	memcpy(entry.vm, row->vm, PVFS_VM_NAME_MAX);
	memcpy(entry.origin, row->origin, PVFS_NAME_MAX);
	return entry;
}

static struct blob *parent_of(const struct old_pool *old, const struct blob *blob)
{
	for (size_t i = 0; i < old->blobs.count; i++) {
		if (old->blobs.items[i].first_page == blob->parent_page)
			return &old->blobs.items[i];
	}
	return NULL;
}

/* A disk's map is its parent's, with its own clusters over that. So its ancestors come first. */
static int make_with_ancestors(const struct old_pool *old, struct blob *blob)
{
	struct blob *line[MAX_ROWS];
	size_t count = 0;
	int rc = 0;

	for (; blob && !blob->disk; blob = parent_of(old, blob), fiber_pace()) {
		if (count == MAX_ROWS)
			return -EUCLEAN;
		line[count++] = blob;
	}
	if (!blob && line[count - 1]->parent_page != NO_PAGE)
		return -EUCLEAN;
	while (count && !rc) {
		struct disk_entry entry = entry_of(line[--count]->row);

		line[count]->disk = contents_add(old->contents, &entry, blob ? blob->disk : NULL);
		blob = line[count];
		rc = blob->disk ? take_clusters(old, blob) : -EUCLEAN;
	}
	return rc;
}

static int make_disks(struct old_pool *old)
{
	const uint8_t *store = old->image + (size_t)old->header->table_pages * PAGE_BYTES;
	uint64_t first_page = word_at(store + STORE_FIRST_PAGE_AT), rows = 0;
	int rc = 0;

	old->page_count = word_at(store + STORE_FIRST_PAGE_AT + sizeof(uint32_t));
	if (memcmp(store, "SPDKBLOB", strlen("SPDKBLOB")) != 0 ||
	    first_page + old->page_count > old->header->store_pages)
		return -EUCLEAN;
	old->pages = (const struct store_page *)store + first_page;
	find_blobs(old);

	for (const struct row *row = (const struct row *)old->image;
	     row < (const struct row *)store; row++)
		rows += row->kind != 0;
	if (rows != old->blobs.count)
		return -EUCLEAN;
	for (size_t i = 0; i < old->blobs.count && !rc; i++)
		rc = make_with_ancestors(old, &old->blobs.items[i]);
	return rc;
}

static bool geometry_is_valid(const struct header_prefix *header)
{
	return header->cluster_bytes >= CLUSTER_BYTES &&
	       header->cluster_bytes <= MAX_OLD_CLUSTER_BYTES &&
	       spdk_u32_is_pow2(header->cluster_bytes) && header->clusters <= MAX_OLD_CLUSTERS &&
	       header->table_pages > 0 && header->store_pages > 0 &&
	       image_pages(header) <= MAX_IMAGE_PAGES;
}

/*
 * What held no data in format 1 is the room for the metadata, so the pool keeps its size. It only
 * gains if its device has grown.
 */
static void keep_room(struct header_body *body, const struct old_pool *old)
{
	const struct header_prefix *header = old->header;
	uint64_t store_bytes = ((const uint8_t *)(old->pages + old->page_count) - old->image) -
			       (uint64_t)header->table_pages * PAGE_BYTES;
	uint64_t unused = spdk_min(spdk_divide_round_up(store_bytes, header->cluster_bytes),
				   header->clusters);
	uint64_t data = (header->clusters - unused) * (header->cluster_bytes / CLUSTER_BYTES);
	uint64_t end = old->data_offset + (header->clusters + UINT64_C(1)) * header->cluster_bytes;

	body->metadata_places = spdk_min(body->places, end / CLUSTER_BYTES) - data;
}

int format1_load(struct metadata *metadata, struct layer_channel *channel, uint64_t device_size,
		 struct place_run *image)
{
	const struct header_prefix *header = &metadata->header.prefix;
	struct old_pool old = { .header = header, .contents = &metadata->contents };

	if (!geometry_is_valid(header))
		return -EUCLEAN;
	old.data_offset = SPDK_ALIGN_CEIL(IMAGES_OFFSET + 2 * image_pages(header) * PAGE_BYTES,
					  (uint64_t)header->cluster_bytes);
	if (old.data_offset + (uint64_t)header->clusters * header->cluster_bytes > device_size)
		return -ERANGE;

	uint64_t image_end = image_offset(header) + image_pages(header) * PAGE_BYTES;

	metadata->header.body =
		(struct header_body){ .places =
					      spdk_min(device_size / CLUSTER_BYTES, MAX_CLUSTERS) };
	metadata_init_space(metadata, metadata->header.body.places);
	image->first = image_offset(header) / CLUSTER_BYTES;
	image->count = (uint32_t)(spdk_divide_round_up(image_end, CLUSTER_BYTES) - image->first);
	space_hold(&metadata->contents.forest.space, *image);

	int rc = read_image(&old, channel);

	if (!rc)
		rc = make_disks(&old);
	if (!rc)
		keep_room(&metadata->header.body, &old);
	free(old.blobs.items);
	free(old.image);
	return rc;
}

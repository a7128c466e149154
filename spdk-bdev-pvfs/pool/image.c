/* SPDX-License-Identifier: BSD-3-Clause */
#include "image.h"

#include "bounds.h"
#include "spdk/crc32.h"
#include "spdk/env.h"
#include "spdk/string.h"
#include "spdk/util.h"

#define MAGIC "pvfspool"
#define COPIES_OFFSET (UINT64_C(1) << 20)
#define BUFFER_PAGES (IMAGE_BUFFER_BYTES / IMAGE_PAGE)
#define BOTH_COPIES 3

/* The second is for a damaged first. */
static const uint64_t header_offsets[] = { 0, COPIES_OFFSET / 2 };

_Static_assert(sizeof(struct image_header) == 128, "the format is fixed");

static uint64_t pages_of(const struct image_header *header)
{
	return (uint64_t)header->table_pages + header->store_pages;
}

static uint64_t page_offset(const struct image_header *header, uint64_t generation, uint64_t page)
{
	return COPIES_OFFSET + ((generation & 1) * pages_of(header) + page) * IMAGE_PAGE;
}

uint64_t image_data_offset(const struct image_header *header)
{
	return SPDK_ALIGN_CEIL(COPIES_OFFSET + 2 * pages_of(header) * IMAGE_PAGE,
			       (uint64_t)header->cluster_bytes);
}

static int transfer(struct image *image, enum pvfs_op op, uint64_t offset, uint64_t length)
{
	return device_do(image->channel, op, offset, length, image->buffer);
}

static uint32_t header_crc(struct image_header header)
{
	header.crc = 0;
	return ~spdk_crc32c_update(&header, sizeof(header), ~0U);
}

static void update_crc(struct image *image, uint64_t page, uint32_t *sum)
{
	*sum -= image->crcs[page];
	image->crcs[page] =
		spdk_crc32c_update(image->bytes + page * IMAGE_PAGE, IMAGE_PAGE, ~(uint32_t)page);
	*sum += image->crcs[page];
}

static int fail_io(const struct image *image, int rc, struct pvfs_error *error)
{
	return pvfs_fail(error, rc, "I/O on bdev '%s' failed: %s",
			 image->channel->device->bdev->name, spdk_strerror(-rc));
}

int image_init(struct image *image, struct pvfs_device_channel *channel, struct pvfs_error *error)
{
	*image = (struct image){ .channel = channel };
	if (channel->device->size < 2 * COPIES_OFFSET)
		return pvfs_fail(error, -ENOSPC, "bdev '%s' is too small for a pool",
				 channel->device->bdev->name);
	image->buffer = spdk_dma_zmalloc(IMAGE_BUFFER_BYTES, IMAGE_PAGE, NULL);
	return image->buffer ? 0 : pvfs_fail(error, -ENOMEM, "SPDK is out of memory");
}

/* Nothing is known of the copy that is not current, so all starts as stale. */
static int allocate(struct image *image, struct pvfs_error *error)
{
	uint64_t pages = pages_of(&image->header);

	image->bytes = calloc(pages, IMAGE_PAGE);
	image->crcs = calloc(pages, sizeof(*image->crcs));
	image->stale = malloc(pages);
	if (!image->bytes || !image->crcs || !image->stale)
		return pvfs_fail(error, -ENOMEM, "out of memory");
	memset(image->stale, BOTH_COPIES, pages);
	return 0;
}

void image_destroy(struct image *image)
{
	spdk_dma_free(image->buffer);
	free(image->stale);
	free(image->crcs);
	free(image->bytes);
}

/* File systems, partition tables, LVM, RAID and pools all leave a mark at one end or the other. */
static int check_blank(struct image *image, struct pvfs_error *error)
{
	const struct pvfs_device *device = image->channel->device;
	const uint64_t ends[] = { 0, device->size - IMAGE_BUFFER_BYTES };

	for (size_t i = 0; i < SPDK_COUNTOF(ends); i++) {
		int rc = transfer(image, PVFS_OP_READ, ends[i], IMAGE_BUFFER_BYTES);

		if (rc)
			return fail_io(image, rc, error);
		if (memcmp(image->buffer, MAGIC, strlen(MAGIC)) == 0)
			return pvfs_fail(
				error, -EEXIST,
				"bdev '%s' holds a pool: import it, or use force to destroy it",
				device->bdev->name);
		if (!spdk_mem_all_zero(image->buffer, IMAGE_BUFFER_BYTES))
			return pvfs_fail(error, -EEXIST,
					 "bdev '%s' holds data: use force to destroy it",
					 device->bdev->name);
	}
	return 0;
}

int image_format(struct image *image, const struct image_header *geometry, bool force,
		 struct pvfs_error *error)
{
	image->header = *geometry;
	image->header.format = IMAGE_FORMAT;
	memcpy(image->header.magic, MAGIC, sizeof(image->header.magic));
	if ((!force && check_blank(image, error)) || allocate(image, error))
		return error->code;
	return 0;
}

/* An older pool's headers must be gone before its copies are written over. */
int image_erase_device(struct image *image)
{
	uint64_t last = image->channel->device->size - IMAGE_BUFFER_BYTES;

	return transfer(image, PVFS_OP_WRITE_ZEROES, 0, COPIES_OFFSET)		       ?:
		       transfer(image, PVFS_OP_WRITE_ZEROES, last, IMAGE_BUFFER_BYTES) ?:
		       transfer(image, PVFS_OP_FLUSH, 0, 0);
}

static bool geometry_is_sane(const struct image_header *header, uint64_t device_size)
{
	return header->cluster_bytes >= POOL_MIN_CLUSTER_BYTES &&
	       header->cluster_bytes <= POOL_MAX_CLUSTER_BYTES &&
	       spdk_u32_is_pow2(header->cluster_bytes) && header->clusters <= POOL_MAX_CLUSTERS &&
	       header->table_pages > 0 && header->store_pages > 0 &&
	       pages_of(header) <= POOL_MAX_IMAGE_PAGES && !header->name[PVFS_NAME_MAX] &&
	       image_data_offset(header) + (uint64_t)header->clusters * header->cluster_bytes <=
		       device_size;
}

static int load_header(struct image *image, struct pvfs_error *error)
{
	const struct pvfs_device *device = image->channel->device;
	const char *name = device->bdev->name;
	bool marked = false;
	int io_error = 0;

	for (size_t i = 0; i < SPDK_COUNTOF(header_offsets); i++) {
		const struct image_header *found = (const void *)image->buffer;
		int rc = transfer(image, PVFS_OP_READ, header_offsets[i], IMAGE_PAGE);

		/* The one that we cannot read may be the newer. */
		io_error = io_error ?: rc;
		if (rc || memcmp(found->magic, MAGIC, sizeof(found->magic)) != 0)
			continue;
		marked = true;
		if (found->crc == header_crc(*found) &&
		    found->generation > image->header.generation)
			image->header = *found;
	}

	if (io_error)
		return fail_io(image, io_error, error);
	if (!marked)
		return pvfs_fail(error, -ENOENT, "bdev '%s' holds no pool", name);
	if (image->header.generation == 0)
		return pvfs_fail(error, -EUCLEAN, "the pool on bdev '%s' has damaged headers",
				 name);
	if (image->header.format != IMAGE_FORMAT)
		return pvfs_fail(
			error, -ENOTSUP,
			"the pool on bdev '%s' has format %u, and this pvfs reads %u: upgrade pvfs",
			name, image->header.format, IMAGE_FORMAT);
	if (!geometry_is_sane(&image->header, device->size))
		return pvfs_fail(error, -EUCLEAN,
				 "the pool on bdev '%s' does not fit it: was the device cut short?",
				 name);
	return 0;
}

int image_load(struct image *image, struct pvfs_error *error)
{
	const struct image_header *header = &image->header;
	uint32_t sum = 0;

	if (load_header(image, error) || allocate(image, error))
		return error->code;

	/* A killed daemon's last header may be only in a cache, and we will overwrite the copy
	 * before. */
	int rc = transfer(image, PVFS_OP_FLUSH, 0, 0);

	for (uint64_t first = 0; first < pages_of(header) && !rc; first += BUFFER_PAGES) {
		uint64_t count = spdk_min(pages_of(header) - first, BUFFER_PAGES);

		rc = transfer(image, PVFS_OP_READ, page_offset(header, header->generation, first),
			      count * IMAGE_PAGE);
		memcpy(image->bytes + first * IMAGE_PAGE, image->buffer, count * IMAGE_PAGE);
		for (uint64_t page = first; page < first + count; page++) {
			update_crc(image, page, &sum);
			image->stale[page] &= ~(1U << (header->generation & 1));
		}
	}
	if (rc)
		return fail_io(image, rc, error);
	if (sum != header->image_crc)
		return pvfs_fail(error, -EUCLEAN, "the pool on bdev '%s' has damaged metadata",
				 image->channel->device->bdev->name);
	return 0;
}

void image_touch(struct image *image, const void *start, size_t size)
{
	size_t offset = (size_t)((const uint8_t *)start - image->bytes);

	for (size_t page = offset / IMAGE_PAGE; page * IMAGE_PAGE < offset + size; page++)
		image->stale[page] = BOTH_COPIES;
}

static int write_copy(struct image *image)
{
	struct image_header *header = &image->header;
	uint8_t copy = (uint8_t)(1U << (header->generation & 1));
	int rc = 0;

	for (uint64_t page = 0; page < pages_of(header) && !rc;) {
		uint64_t first = page;

		for (; page < pages_of(header) && page - first < BUFFER_PAGES &&
		       (image->stale[page] & copy);
		     page++) {
			update_crc(image, page, &header->image_crc);
			image->stale[page] &= ~copy;
		}
		if (page == first) {
			page++;
			continue;
		}
		memcpy(image->buffer, image->bytes + first * IMAGE_PAGE,
		       (page - first) * IMAGE_PAGE);
		rc = transfer(image, PVFS_OP_WRITE, page_offset(header, header->generation, first),
			      (page - first) * IMAGE_PAGE);
	}
	return rc;
}

int image_commit(struct image *image)
{
	image->header.generation++;

	int rc = write_copy(image) ?: transfer(image, PVFS_OP_FLUSH, 0, 0);

	if (rc)
		return rc;
	image->header.crc = header_crc(image->header);
	memset(image->buffer, 0, IMAGE_PAGE);
	memcpy(image->buffer, &image->header, sizeof(image->header));

	/* The two are never both unflushed: the next commit's first flush covers the second. */
	return transfer(image, PVFS_OP_WRITE, header_offsets[0], IMAGE_PAGE) ?:
		       transfer(image, PVFS_OP_FLUSH, 0, 0)		     ?:
		       transfer(image, PVFS_OP_WRITE, header_offsets[1], IMAGE_PAGE);
}

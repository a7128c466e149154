/* SPDX-License-Identifier: BSD-3-Clause */
#include "header.h"

#include "io/awaited.h"
#include "spdk/crc32.h"
#include "spdk/env.h"
#include "spdk/string.h"

#define MAGIC "pvfspool"
#define END_BYTES (UINT64_C(1) << 20)

const uint64_t header_places[HEADER_COPIES] = { 0, 8 };

_Static_assert(sizeof(struct header_prefix) == 128, "the format is fixed");
_Static_assert(sizeof(struct header) == 368, "the format is fixed");

static uint32_t prefix_crc(struct header_prefix prefix)
{
	prefix.crc = 0;
	return ~spdk_crc32c_update(&prefix, sizeof(prefix), ~0U);
}

/* It covers the rest of the page, where optional features may keep more. */
static uint32_t body_crc(const struct header *page)
{
	return ~spdk_crc32c_update(&page->body, PAGE_BYTES - sizeof(page->prefix), ~0U);
}

static bool has_magic(const struct header *header)
{
	return memcmp(header->prefix.magic, MAGIC, sizeof(header->prefix.magic)) == 0;
}

static bool is_intact(const struct header *page)
{
	return has_magic(page) && page->prefix.crc == prefix_crc(page->prefix) &&
	       (page->prefix.format != POOL_FORMAT || page->prefix.body_crc == body_crc(page));
}

static int fail_io(const char *name, int rc, struct pvfs_error *error)
{
	return pvfs_fail(error, rc, "I/O on bdev '%s' failed: %s", name, spdk_strerror(-rc));
}

static int check_format(const struct header *header, const char *name, struct pvfs_error *error)
{
	if (header->prefix.format > POOL_FORMAT)
		return pvfs_fail(
			error, -ENOTSUP,
			"the pool on bdev '%s' has format %u, and this pvfs reads %u: upgrade pvfs",
			name, header->prefix.format, POOL_FORMAT);
	if (header->prefix.format == POOL_FORMAT &&
	    (header->body.required_features & ~(uint64_t)FEATURE_ENVELOPE))
		return pvfs_fail(
			error, -ENOTSUP,
			"the pool on bdev '%s' uses features that this pvfs lacks (%#lx): upgrade pvfs",
			name, header->body.required_features);
	return 0;
}

int header_read(struct layer_channel *channel, const char *name, struct header *header,
		unsigned int *bad_copies, struct pvfs_error *error)
{
	struct header *page = spdk_dma_malloc(PAGE_BYTES, PAGE_BYTES, NULL);
	bool is_marked = false;
	int io_error = 0;

	if (!page)
		return pvfs_fail(error, -ENOMEM, "SPDK is out of memory");
	*header = (struct header){ 0 };
	for (int i = 0; i < HEADER_COPIES; i++) {
		int rc = io_do(channel, PVFS_OP_READ, header_places[i] * CLUSTER_BYTES, PAGE_BYTES,
			       page);

		if (rc)
			io_error = rc;
		is_marked |= !rc && has_magic(page);
		if (rc || !is_intact(page))
			++*bad_copies;
		else if (page->prefix.generation > header->prefix.generation)
			*header = *page;
	}
	spdk_dma_free(page);
	header->prefix.name[PVFS_NAME_MAX] = '\0';
	if (!header_is_envelope(header))
		header->body.host_name[sizeof(header->body.host_name) - 1] = '\0';

	/* Only in format 2 is either copy as good as the other. */
	if (io_error && header->prefix.format < POOL_FORMAT)
		return fail_io(name, io_error, error);
	if (!is_marked)
		return pvfs_fail(error, -ENOENT, "bdev '%s' holds no pool", name);
	if (!header->prefix.format)
		return pvfs_fail(error, -EUCLEAN, "the pool on bdev '%s' has damaged headers",
				 name);
	return check_format(header, name, error);
}

int header_write(struct layer_channel *channel, struct header *header)
{
	struct header *page = spdk_dma_zmalloc(PAGE_BYTES, PAGE_BYTES, NULL);
	struct header_prefix *prefix = &header->prefix;
	int rc = 0;

	if (!page)
		return -ENOMEM;
	memcpy(prefix->magic, MAGIC, sizeof(prefix->magic));
	prefix->format = POOL_FORMAT;
	prefix->cluster_bytes = CLUSTER_BYTES;
	prefix->clusters = prefix->table_pages = prefix->store_pages = 0;
	prefix->generation++;
	*page = *header;
	prefix->body_crc = body_crc(page);
	prefix->crc = prefix_crc(*prefix);
	page->prefix = *prefix;

	for (int i = 0; i < HEADER_COPIES && !rc; i++) {
		rc = io_do(channel, PVFS_OP_WRITE, header_places[i] * CLUSTER_BYTES, PAGE_BYTES,
			   page);
		if (!rc)
			rc = io_do(channel, PVFS_OP_FLUSH, 0, 0, NULL);
	}
	spdk_dma_free(page);
	return rc;
}

static int check_end(struct layer_channel *channel, const char *name, uint64_t offset, void *buffer,
		     struct pvfs_error *error)
{
	static const uint8_t zeros[PAGE_BYTES];
	int rc = io_do(channel, PVFS_OP_READ, offset, END_BYTES, buffer);

	if (rc)
		return fail_io(name, rc, error);
	if (has_magic(buffer))
		return pvfs_fail(error, -EEXIST,
				 "bdev '%s' holds a pool: import it, or use force to destroy it",
				 name);
	for (uint64_t at = 0; at < END_BYTES; at += PAGE_BYTES) {
		if (memcmp((const uint8_t *)buffer + at, zeros, PAGE_BYTES) != 0)
			return pvfs_fail(error, -EEXIST,
					 "bdev '%s' holds data: use force to destroy it", name);
		fiber_pace();
	}
	return 0;
}

/* File systems, partition tables, LVM, RAID and pools all leave a mark at one end or the other. */
int header_check_blank(struct layer_channel *channel, const char *name, uint64_t size,
		       struct pvfs_error *error)
{
	void *buffer = spdk_dma_malloc(END_BYTES, PAGE_BYTES, NULL);

	if (!buffer)
		return pvfs_fail(error, -ENOMEM, "SPDK is out of memory");

	int rc = check_end(channel, name, 0, buffer, error);

	if (!rc)
		rc = check_end(channel, name, size - END_BYTES, buffer, error);
	spdk_dma_free(buffer);
	return rc;
}

int header_erase(struct layer_channel *channel, uint64_t size)
{
	struct io_group group = { 0 };

	io_group_submit(&group, channel, PVFS_OP_WRITE_ZEROES, 0, END_BYTES, NULL);
	io_group_submit(&group, channel, PVFS_OP_WRITE_ZEROES, size - END_BYTES, END_BYTES, NULL);

	int rc = io_group_wait(&group);

	return rc ? rc : io_do(channel, PVFS_OP_FLUSH, 0, 0, NULL);
}

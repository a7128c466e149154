/* SPDX-License-Identifier: BSD-3-Clause */
#include "label.h"

#include "spdk/crc32.h"
#include "spdk/string.h"
#include "spdk/util.h"
#include "support/boot.h"

#define MAGIC "pvfsmirr"
#define VERSION 1
#define SECTOR_BYTES 512
#define REGION_SECTORS 4
#define WORDS_PER_SECTOR (MIRROR_REGIONS / 64 / REGION_SECTORS)
#define CHECKED_FROM 12

static const uint64_t offsets[LABEL_COPIES] = { 4 << 10, 516 << 10 };

union sector {
	uint8_t bytes[SECTOR_BYTES];
	struct label label;
	struct {
		uint64_t mirror;
		uint32_t crc, reserved;
		uint64_t words[WORDS_PER_SECTOR];
	} regions;
};

struct label_page {
	union sector first, regions[MEMBER_PAGE_BYTES / SECTOR_BYTES - 1];
};

_Static_assert(sizeof(struct label) == 152, "the format is fixed");

static uint32_t checksum(const union sector *sector)
{
	return ~spdk_crc32c_update(sector->bytes + CHECKED_FROM, SECTOR_BYTES - CHECKED_FROM, ~0U);
}

static uint32_t this_boot(void)
{
	return ~spdk_crc32c_update(boot_id(), strlen(boot_id()), ~0U);
}

struct member_call *label_write(struct member *member, unsigned int copy, const struct label *label,
				const struct region_bits *dirty)
{
	struct label_page page;
	struct label *own = &page.first.label;

	memset(&page, 0, sizeof(page));
	*own = *label;
	memcpy(own->magic, MAGIC, sizeof(own->magic));
	own->version = VERSION;
	own->half = (uint8_t)member->half;
	own->disk_sequence = member->disk_sequence;
	own->written_at = (uint64_t)time(NULL);
	own->boot = this_boot();
	own->crc = checksum(&page.first);
	for (size_t i = 0; i < REGION_SECTORS; i++) {
		union sector *sector = &page.regions[i];

		sector->regions.mirror = label->mirror;
		memcpy(sector->regions.words, dirty->words + i * WORDS_PER_SECTOR,
		       sizeof(sector->regions.words));
		sector->regions.crc = checksum(sector);
	}
	return member_call(member, PVFS_OP_WRITE, offsets[copy], &page);
}

static bool has_magic(const struct label_page *page)
{
	return memcmp(page->first.label.magic, MAGIC, sizeof(page->first.label.magic)) == 0;
}

static bool is_plausible(const struct label *label)
{
	return label->half <= 1 && label->primary <= 1 && label->current &&
	       label->current <= BOTH_HALVES && label->region_shift >= 20 &&
	       label->region_shift < 64 && spdk_u32_is_pow2(label->block_size) &&
	       label->block_size >= SECTOR_BYTES && label->block_size <= MEMBER_PAGE_BYTES;
}

static void add_regions(const struct label_page *page, uint64_t mirror, struct region_bits *dirty)
{
	for (size_t i = 0; i < MIRROR_REGIONS / 64; i++) {
		const union sector *sector = &page->regions[i / WORDS_PER_SECTOR];
		bool is_valid =
			sector->regions.mirror == mirror && sector->regions.crc == checksum(sector);

		dirty->words[i] |=
			is_valid ? sector->regions.words[i % WORDS_PER_SECTOR] : UINT64_MAX;
	}
}

/* A copy that cannot be read is left as zeros. Fails only if neither can be. */
static int read_copies(struct member *member, unsigned int ticks, struct label_page *pages)
{
	int results[LABEL_COPIES];

	for (int i = 0; i < LABEL_COPIES; i++) {
		struct member_call *call = member_call(member, PVFS_OP_READ, offsets[i], NULL);

		results[i] = member_call_wait(call, ticks, &pages[i]);
		member_call_forget(call);
		if (results[i] == -ETIMEDOUT) {
			member->fault = MEMBER_IS_SILENT;
			return -ETIMEDOUT;
		}
		if (results[i])
			memset(&pages[i], 0, sizeof(*pages));
	}
	return results[1] ? results[0] : 0;
}

int label_read(struct member *member, unsigned int ticks, struct label *label,
	       struct region_bits *dirty, struct pvfs_error *error)
{
	struct label_page pages[LABEL_COPIES];
	bool is_marked = false;

	*label = (struct label){ 0 };
	if (member->device.size < offsets[LABEL_COPIES - 1] + MEMBER_PAGE_BYTES)
		return pvfs_fail(error, -ENOENT, "bdev '%s' is too small for a pool", member->name);

	int rc = read_copies(member, ticks, pages);

	if (rc)
		return pvfs_fail(error, rc, "I/O on bdev '%s' failed: %s", member->name,
				 spdk_strerror(-rc));
	for (const struct label_page *page = pages; page < pages + LABEL_COPIES; page++) {
		is_marked |= has_magic(page);
		if (has_magic(page) && page->first.label.crc == checksum(&page->first) &&
		    page->first.label.generation > label->generation)
			*label = page->first.label;
	}
	if (!is_marked)
		return pvfs_fail(error, -ENOENT, "bdev '%s' is no half of a mirror", member->name);
	if (label->version > VERSION)
		return pvfs_fail(error, -ENOTSUP,
				 "the mirror on bdev '%s' has a newer format: upgrade pvfs",
				 member->name);
	if (!is_plausible(label))
		return pvfs_fail(error, -EUCLEAN, "the mirror's labels on bdev '%s' are damaged",
				 member->name);
	add_regions(&pages[0], label->mirror, dirty);
	member->half = label->half;
	return 0;
}

bool label_is_of_this_boot(const struct label *label)
{
	return label->boot == this_boot();
}

bool label_sequence_holds(const struct label *label, const struct member *member)
{
	return label->disk_sequence == member->disk_sequence;
}

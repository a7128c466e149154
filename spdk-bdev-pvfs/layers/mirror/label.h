/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a drive says of its mirror. A label lies in the 4 KiB after each of the pool's two headers,
 * which the pool never uses. So a pool becomes a mirror without moving anything.
 *
 * Each of its sectors has a checksum of its own, and so a torn write leaves a valid label.
 */
#pragma once

#include "member.h"

#define LABEL_COPIES 2
#define BOTH_HALVES 3U

/* A mirror is cut into regions. If it has grown past so many, they begin again. */
#define MIRROR_REGIONS 8192

/* Counts are of 4 KiB blocks. */
struct scrub_record {
	uint64_t ended_at;   /* a Unix time, or 0 */
	uint64_t goes_on_at; /* an offset plus 1, while one is under way */
	uint64_t repaired, differing, unreadable;
};

/* These are also its bytes on the drive. A set of halves has a bit for each. */
struct label {
	char magic[8];
	uint32_t crc; /* of the rest of its sector */
	uint32_t version;
	struct spdk_uuid pool;
	uint64_t mirror;		/* random, and another for each new pair of drives */
	uint64_t generation;		/* grows with each writing */
	uint64_t agreed;		/* a generation that both halves are known to have had */
	uint64_t paired_at, written_at; /* Unix times */
	/* The pool's disk sequence is the first, as long as this drive's own is the second. */
	uint64_t sequence, disk_sequence;
	uint32_t block_size;
	uint8_t half;
	uint8_t current;      /* the halves that have every acknowledged write */
	uint8_t primary;      /* the half that counts where the two differ after a crash */
	uint8_t region_shift; /* a region has 2 to this bytes */
	uint64_t is_single;   /* it is no mirror any more, and only the sequence counts */
	struct scrub_record scrub;
	uint64_t boot; /* a checksum of the id of the boot in which it was written */
};

/* A bit for each region in which the halves may differ. */
struct region_bits {
	uint64_t words[MIRROR_REGIONS / 64];
};

static inline bool region_bits_has(const struct region_bits *bits, unsigned int region)
{
	return bits->words[region / 64] >> region % 64 & 1;
}

static inline void region_bits_add(struct region_bits *bits, unsigned int region)
{
	bits->words[region / 64] |= UINT64_C(1) << region % 64;
}

static inline bool label_went_on_alone(const struct label *label)
{
	return label->current == 1U << label->half;
}

/*
 * For fibers. The newer of the copies, or -ENOENT if the drive has none. The drive's regions are
 * added to `dirty`, and so are those of which it cannot tell. A drive that is silent for so many
 * ticks gets a fault.
 */
int label_read(struct member *member, unsigned int ticks, struct label *label,
	       struct region_bits *dirty, struct pvfs_error *error);

/* The label is made that member's own. Only copy 0 needs writing if only the regions are new. */
struct member_call *label_write(struct member *member, unsigned int copy, const struct label *label,
				const struct region_bits *dirty);

bool label_is_of_this_boot(const struct label *label);

/* False if the drive has been plugged in anew since, and so may have lost its cache. */
bool label_sequence_holds(const struct label *label, const struct member *member);

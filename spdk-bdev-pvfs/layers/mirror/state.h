/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A mirror: the state that this folder's files share. Five rules keep its halves alike:
 *
 * 1. Both are written from one buffer of our own, under a lock on the range (request.c).
 * 2. A region is marked in the labels before it is written, and stays so until both halves have
 *    flushed those writes (keeper.c).
 * 3. Nothing is written to one half alone until its label and the witness say so (write.c).
 * 4. After a crash the primary half counts, and a block is made alike before it is read (check.c).
 * 5. A drive that was given up returns only when all its requests have ended (member.c).
 */
#pragma once

#include "label.h"
#include "support/worker.h"

/* Requests are cut at multiples of this, and each such chunk has a word of locks. */
#define MIRROR_CHUNK_BYTES BUFFER_MAX_BYTES
#define MIRROR_BLOCK_BYTES UINT64_C(4096)
#define MIRROR_LOCK_WORDS 16384

/* One word holds three sets of halves and two flags, so that they change together. */
#define ROLES_RECEIVING(halves) (halves)       /* they get the writes */
#define ROLES_CURRENT(halves) ((halves) << 2)  /* they have them all, and serve reads */
#define ROLES_RECORDED(halves) ((halves) << 4) /* a start may take them to be current */
#define ROLES_SETTLING 64U		       /* both are current, but may differ after a crash */
#define ROLES_ONE_READER 128U		       /* a scrub has found that they differ */
#define ROLES_HEALTHY 63U

static inline unsigned int receiving_in(unsigned int roles)
{
	return roles & BOTH_HALVES;
}

static inline unsigned int current_in(unsigned int roles)
{
	return roles >> 2 & BOTH_HALVES;
}

static inline unsigned int recorded_in(unsigned int roles)
{
	return roles >> 4 & BOTH_HALVES;
}

/* The halves that have dropped out, and that the labels still call current. */
static inline unsigned int lost_unrecorded_in(unsigned int roles)
{
	return recorded_in(roles) & ~receiving_in(roles);
}

enum region_mark {
	REGION_CLEAN,
	REGION_WANTED, /* by a write, which waits for the labels */
	REGION_MARKED,
	REGION_IDLE, /* marked, and not written since the last sweep */
};

enum finding_kind { FOUND_REPAIRED, FOUND_DIFFERING, FOUND_UNREADABLE, FINDING_KINDS };

/* What a job's requests do with their ranges. Each repairs what only one half can read. */
struct mirror_pass {
	bool overwrites; /* the other half, where it is behind or differs */
	int source;	 /* the half that counts, or -1 for the primary */
	void (*found)(void *context, uint64_t offset, enum finding_kind kind); /* for each block */
	void *context;
};

/* Its address is also its SPDK io_device, whose channels are `struct mirror_channel`. */
struct mirror {
	struct layer layer;
	/* A zeroing here does what `pass` says to its range. For the application thread. */
	struct layer for_passes;

	/* For any thread. */
	atomic_uint roles, primary;
	_Atomic(struct member *) members[2];
	unsigned int region_shift;
	atomic_bool is_started; /* so it may be written */
	atomic_bool is_asked;	/* for the keeper's work */
	atomic_uint failed_records;
	_Atomic uint64_t repaired_blocks;

	/* For the application thread. */
	const char *name, *witness_folder;
	struct mirror_pass pass;
	struct label label;
	struct region_bits on_drive;
	struct fiber_lock lock; /* for the labels, and for changes of members */
	struct worker keeper, sweeper;
	struct waiter unregistered;
	struct pvfs_error absence; /* why a member was last given up */
	unsigned int departures;
	bool awaits_witness;
	void (*on_departure)(void *context);
	void *context;

	_Atomic uint8_t marks[MIRROR_REGIONS];
	atomic_bool unsynced[MIRROR_REGIONS]; /* a pass has yet to make them alike */
	_Atomic uint32_t locks[MIRROR_LOCK_WORDS];
};

/* One thread's. */
struct mirror_channel {
	struct layer_channel layer, for_mending, for_passes;
	struct mirror *mirror;
	struct mirror_half {
		struct member_channel *channel;	  /* or NULL */
		unsigned int ended, silent_ticks; /* as of the last tick */
	} halves[2];
	unsigned int last_reader, tick;
	bool reads_in_place; /* since neither drive can hang */
	bool was_used, is_starting;
	struct buffer_share buffers;
	struct mirror_request *free;
	TAILQ_HEAD(request_list, mirror_request) waiting; /* for buffers */
	struct request_list blocked; /* by a lock, or until the labels are written */
	struct request_list sent;
	struct spdk_poller *blocked_poller, *watchdog;
	/* A scan goes through `blocked` from the oldest, in as many rounds as that takes. */
	struct mirror_request *scanned_next;
	unsigned int blocked_count, left_to_scan;
	struct blocked_chunks {
		unsigned int count;
		/* Of the oldest request that this scan has left without its lock. */
		uint32_t wanted_blocks;
		uint64_t wanted_chunk;
	} blocked_in[64]; /* by a chunk's number modulo this */
};

static inline unsigned int region_of(const struct mirror *mirror, uint64_t offset)
{
	return (offset >> mirror->region_shift) % MIRROR_REGIONS;
}

/* The half that is right where the two differ. */
static inline unsigned int source_in(const struct mirror *mirror, unsigned int roles)
{
	return current_in(roles) == BOTH_HALVES ? mirror->primary : current_in(roles) >> 1;
}

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A pool's header, which says where its metadata is. It is one sector, and is kept twice. Writing
 * it is the step that makes a new checkpoint count. For fibers.
 */
#pragma once

#include "layers/crypt/key.h"
#include "stream.h"

#define POOL_FORMAT 2
#define HEADER_COPIES 2

/* The same in every format, so that any release can tell a newer pool from a damaged one. */
struct header_prefix {
	char magic[8];
	uint32_t format;
	uint32_t crc;	     /* of the prefix, with this as 0 */
	uint64_t generation; /* grows with each writing */
	struct spdk_uuid uuid;
	char name[PVFS_NAME_MAX + 1];
	uint32_t cluster_bytes;
	uint32_t clusters, table_pages, store_pages; /* only in format 1 */
	uint32_t body_crc;
	uint32_t reserved;
};

enum { FEATURE_SPARSE = 1 };   /* optional: its file is not to be allocated */
enum { FEATURE_ENVELOPE = 1 }; /* required */

/* The body of a header that only says where an encrypted pool's key is. Its own header is inside.
 */
struct envelope_body {
	uint64_t required_features, optional_features;
	struct key_slot slots[KEY_SLOTS];
};

struct header_body {
	uint64_t required_features; /* a release that lacks one of these must not open the pool */
	uint64_t optional_features;
	uint64_t places;
	uint64_t metadata_places; /* that are kept back from data */
	struct stream_position checkpoint, log;
	uint64_t checkpoint_end, log_end; /* pages; the log may go on past its end */
	uint64_t journal_position;	  /* of the log's first record */
	uint64_t session; /* random while a host has the pool open, and otherwise 0 */
	uint64_t losses;  /* how often a session's journal was lost */
	struct spdk_uuid host;
	char host_name[64];
};

struct header {
	struct header_prefix prefix;
	union {
		struct header_body body;
		struct envelope_body envelope;
	};
};

static inline bool header_is_envelope(const struct header *header)
{
	return header->prefix.format == POOL_FORMAT &&
	       (header->body.required_features & FEATURE_ENVELOPE);
}

extern const uint64_t header_places[HEADER_COPIES];

/*
 * The newer of the good copies, of format 1 or 2. `*bad_copies` grows by the number of others.
 * The messages call the device `name`.
 */
int header_read(struct layer_channel *channel, const char *name, struct header *header,
		unsigned int *bad_copies, struct pvfs_error *error);

/* Makes both copies durable, one after the other. After a failure either may be old or new. */
int header_write(struct layer_channel *channel, struct header *header);

/* Refuses a device of that size that holds a pool, or anything else. */
int header_check_blank(struct layer_channel *channel, const char *name, uint64_t size,
		       struct pvfs_error *error);
/* Zeroes the device's ends, and so any header that is there. */
int header_erase(struct layer_channel *channel, uint64_t size);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A mirror's request to one drive or both. It has buffers of its own, so that it can be left behind
 * in a drive that hangs. Whatever goes wrong with one drive, the cure is the same: the drive is
 * given up, and what the request stands for is submitted anew. All is for the request's thread.
 */
#pragma once

#include "state.h"

struct mirror_request;

struct request_kind {
	unsigned int buffers;
	bool locks;	   /* its range, which lies within one chunk */
	bool marks;	   /* its region */
	bool needs_record; /* of a half that has left: see rule 3 */
	void (*begin)(struct mirror_request *request);
};

/* A request's part on one drive. */
struct leg {
	struct mirror_request *request;
	struct member_channel *channel; /* NULL unless it was sent in this step */
	bool is_under_way;
	int status;
	struct iovec iov;
	struct pvfs_io io;
};

struct mirror_request {
	struct pvfs_io *whole;	     /* NULL once it is left behind */
	struct layer_channel *entry; /* to which that was submitted */
	struct mirror_channel *channel;
	const struct request_kind *kind;
	void (*step_done)(struct mirror_request *request);
	TAILQ_ENTRY(mirror_request) link;
	struct mirror_request *next_free;
	uint64_t offset, length, sent_ns;
	uint32_t locked;
	unsigned int roles; /* as it began */
	unsigned int under_way, sent_tick, failed_records;
	struct buffer buffers[2];
	struct leg legs[2];
};

/* For a range that has the whole's. `begin` is called when it has all that its kind needs. */
void request_start(struct mirror_channel *channel, struct layer_channel *entry,
		   struct pvfs_io *whole, const struct request_kind *kind, uint64_t offset,
		   uint64_t length);

/* Sends its range to those halves, each with its buffer of `buffers`, which is NULL for none. */
void request_send(struct mirror_request *request, enum pvfs_op op, unsigned int halves,
		  void *const buffers[2], void (*step_done)(struct mirror_request *request));

/* Each of these ends the request. The first leaves the whole to the caller. */
struct pvfs_io *request_end(struct mirror_request *request);
void request_complete(struct mirror_request *request, int status);
void request_submit_anew(struct mirror_request *request);

/* Submits anew what waits only for drives that were given up. */
void requests_leave_behind(struct mirror_channel *channel);
void requests_close(struct mirror_channel *channel);

/* For io_split(). */
uint64_t request_next_chunk(struct layer_channel *channel, const struct pvfs_io *whole,
			    uint64_t offset, uint64_t left);

static inline bool crosses_chunks(const struct pvfs_io *io)
{
	return io->offset % MIRROR_CHUNK_BYTES + io->length > MIRROR_CHUNK_BYTES;
}

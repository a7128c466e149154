/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* A virtio-blk request, made of one bio or of several that are adjacent. */
#ifndef PVFS_BLOCK_REQUEST_H
#define PVFS_BLOCK_REQUEST_H

#include "disk.h"

struct block_request {
	struct pvfs_request request;
	struct pvfs_disk *disk;
	struct bio *bio;	     /* the first to come; NULL when we ask for the serial, */
	struct completion *answered; /* and then this is set */
	struct bio_list bios;	     /* all of them, by sector */
	unsigned int sectors;
	struct io_account account; /* with no `part` if the disk keeps no statistics */
	u8 steps;		   /* those that remain; the lowest is current */
	bool at_once;		   /* all of them are one request */

	/* What the device reads and writes. */
	struct virtio_blk_outhdr header;
	union {
		struct virtio_blk_discard_write_zeroes range;
		char serial[VIRTIO_BLK_ID_BYTES];
	};
	u8 status;
};

extern const struct pvfs_queue_ops pvfs_block_queue_ops;
int pvfs_requests_init(struct pvfs_disk *disk);

/* The bio has data or is a flush, and is within the disk's limits. Returns NULL without memory. */
struct block_request *pvfs_request_alloc(struct pvfs_disk *disk, struct bio *bio, gfp_t gfp);

/* Adds a bio that ends where the request begins, or begins where it ends. */
void pvfs_request_extend(struct block_request *block, struct bio *bio);

/* Puts it on this vCPU's ring, without sleeping. The caller goes on to one of poll.h's functions.
 */
void pvfs_request_send(struct block_request *block);

/* Fills `disk->serial`. After -ETIMEDOUT the request is pending until the queues are stopped. */
int pvfs_read_serial(struct pvfs_disk *disk, struct completion *answered);

static inline sector_t pvfs_request_sector(const struct block_request *block)
{
	return block->bios.head->bi_iter.bi_sector;
}

#endif

/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* A pvfs volume as a disk whose bios go straight to virtio-blk rings. */
#ifndef PVFS_BLOCK_DISK_H
#define PVFS_BLOCK_DISK_H

#include <linux/blkdev.h>
#include <linux/mempool.h>
#include <linux/scatterlist.h>
#include <linux/virtio_blk.h>

#include "ring/device.h"

/* Data buffers in one request. The device and the ring may allow fewer. */
#define PVFS_MAX_SEGMENTS 126

/* Until pvfs_disk_add() succeeds, the probe owns it. Then it lives as long as its gendisk. */
struct pvfs_disk {
	struct pvfs_device device;
	struct gendisk *gendisk;
	struct work_struct resize_work;
	mempool_t requests;
	int index;
	char serial[VIRTIO_BLK_ID_BYTES + 1];
};

/* probe.c */
int pvfs_block_init(void);
void pvfs_block_exit(void);
void pvfs_disk_free(struct pvfs_disk *disk);

/* disk.c */
int pvfs_disk_add(struct pvfs_disk *disk);

/* request.c */
extern const struct pvfs_queue_ops pvfs_block_queue_ops;
int pvfs_requests_init(struct pvfs_disk *disk);
void pvfs_submit_bio(struct bio *bio);
int pvfs_poll_bio(struct bio *bio, struct io_comp_batch *batch, unsigned int flags);

/* Fills `disk->serial`. After -ETIMEDOUT the request is pending until the queues are stopped. */
int pvfs_read_serial(struct pvfs_disk *disk, struct completion *answered);

#endif

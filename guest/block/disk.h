/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* A pvfs volume as a disk whose bios go straight to virtio-blk rings. */
#ifndef PVFS_BLOCK_DISK_H
#define PVFS_BLOCK_DISK_H

#include <linux/mempool.h>
#include <linux/scatterlist.h>
#include <linux/virtio_blk.h>

#include "compat/block.h"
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
	bool has_flushed_writes; /* until a server, as after a downgrade, refuses one */
	char serial[VIRTIO_BLK_ID_BYTES + 1];
};

/* probe.c */
int pvfs_block_init(void);
void pvfs_block_exit(void);

/* disk.c */
int pvfs_major_register(void);
void pvfs_major_unregister(void);
int pvfs_disk_add(struct pvfs_disk *disk);
void pvfs_disk_free(struct pvfs_disk *disk);

/* Writes back what file systems hold, and waits for every request. put_disk() is due after it. */
void pvfs_disk_delete(struct pvfs_disk *disk);

#endif

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A pool's metadata: one image, whole in memory, that reaches the drive in atomic commits.
 *
 * The drive has two copies and a header that names the current one. A commit writes the other
 * copy, flushes, and only then writes the header, which is one sector. So whatever a power cut
 * drops, reorders or tears, the header names a whole image, and loading repairs nothing.
 * docs/formats.md has the layout.
 *
 * For fibers, one at a time.
 */
#pragma once

#include "device/device.h"
#include "pvfs/volume.h"

#define IMAGE_PAGE 4096
#define IMAGE_FORMAT 1

/* Within a sector of 512 bytes; little-endian. */
struct image_header {
	char magic[8];
	uint32_t format;
	uint32_t crc;	     /* of the header, with this as 0 */
	uint64_t generation; /* its lowest bit is the current copy */
	struct spdk_uuid uuid;
	char name[PVFS_NAME_MAX + 1];
	uint32_t cluster_bytes;
	uint32_t clusters;
	uint32_t table_pages; /* the image is the table of disks, */
	uint32_t store_pages; /* and then the lvol store's metadata */
	uint32_t image_crc;   /* the sum over its pages */
	uint32_t reserved;
};

struct image {
	struct pvfs_device_channel *channel;
	struct image_header header;
	uint8_t *bytes;
	uint8_t *stale; /* for each page, a bit for each copy that lacks its content */
	uint32_t *crcs;
	uint8_t *buffer; /* IMAGE_BUFFER_BYTES that a drive can reach; free between calls */
};

#define IMAGE_BUFFER_BYTES (UINT32_C(1) << 20)

/* Where cluster 0 lies on the device. */
uint64_t image_data_offset(const struct image_header *header);

/* Whether or not the next three succeed, image_destroy() follows. */
int image_init(struct image *image, struct pvfs_device_channel *channel, struct pvfs_error *error);

/* Starts an image of zeros, with this geometry. This only reads the device. */
int image_format(struct image *image, const struct image_header *geometry, bool force,
		 struct pvfs_error *error);
int image_load(struct image *image, struct pvfs_error *error);
void image_destroy(struct image *image);

/* Zeroes the device's ends, before a new image's first commit. */
int image_erase_device(struct image *image);

/* Names the bytes that have changed. */
void image_touch(struct image *image, const void *start, size_t size);

/* Also makes durable every write that had completed, and before the image can refer to it. */
int image_commit(struct image *image);

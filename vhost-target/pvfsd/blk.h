/* SPDX-License-Identifier: BSD-3-Clause */
/* virtio-blk (virtio 1.2, section 5.2) in terms of a volume: features, config and requests. */
#pragma once

#include "pvfs/volume.h"
#include "pvfs_blk.h"
#include "ring.h"

/*
 * What guests are told. A chain may be no longer than its ring, whose size we learn only after the
 * config is read; with header and status, this fits QEMU's default of 128.
 */
#define BLK_SEGMENTS 126
#define BLK_SEGMENT_BYTES (UINT32_C(1) << 20)

/* What is accepted: any segment's size, and enough buffers for 1 MiB of scattered pages. */
#define BLK_MAX_BUFFERS 264
#define BLK_MAX_BYTES (UINT64_C(128) << 20)

/* OVMF reads no limits, and reads or writes up to this much at once. */
#define BLK_MAX_FIRMWARE_BYTES (UINT64_C(1) << 30)

/* blk_decode()'s result for a request that the volume must carry out. */
#define BLK_SUBMIT (-1)

uint64_t blk_features(const struct pvfs_volume_info *info);
void blk_config(const struct pvfs_volume_info *info, uint8_t *config);

/*
 * Turns a chain that has a last byte into `io`, and returns BLK_SUBMIT; or returns the status of a
 * request that is already finished. `*written` gets the data bytes that success puts in the chain,
 * and `*flushes` those that a write asks for.
 */
int blk_decode(const struct pvfs_volume_info *info, struct ring_chain *chain, struct pvfs_io *io,
	       uint32_t *written, uint8_t *flushes);

uint8_t blk_status(int error);

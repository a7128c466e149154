/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reads and writes whose buffers are cut inside a block, or misaligned.
 *
 * virtio allows that, but O_DIRECT and NVMe do not. SPDK copies only for some of the cases, and
 * from a pool that all VMs share. Here such requests pass one by one through a single buffer for
 * each channel, so a guest that sends nothing else costs no more memory.
 */
#pragma once

#include "pvfs/io.h"

struct bounce {
	struct pvfs_io *first, *last; /* the first is under way */
	uint64_t progress;	      /* its bytes that are done */
	struct pvfs_io piece;
	struct iovec buffer; /* allocated at the first need */
};

void bounce_submit(struct bounce *bounce, struct pvfs_io *io);
void bounce_destroy(struct bounce *bounce);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reads and writes whose buffers are cut inside a block, or start at an odd address.
 *
 * virtio allows that, but O_DIRECT and NVMe do not, and SPDK copies only for some of the cases.
 * Such requests pass one by one through a single buffer for each channel, so a guest that sends
 * nothing else costs no more memory.
 */
#pragma once

#include "pvfs/io.h"

struct bounce {
	struct pvfs_io *first, *last; /* the first is under way */
	uint64_t progress;	      /* its bytes that are done */
	struct pvfs_io piece;
	struct iovec buffer; /* allocated at the first need */
};

static inline bool bounce_needed(const struct pvfs_io *io, uint32_t block_size)
{
	uintptr_t stray = 0;

	for (int i = 0; i < io->iov_count; i++)
		stray |= (io->iov[i].iov_len & (block_size - 1)) |
			 ((uintptr_t)io->iov[i].iov_base & 3);
	return stray != 0;
}

void bounce_submit(struct bounce *bounce, struct pvfs_io *io);
void bounce_destroy(struct bounce *bounce);

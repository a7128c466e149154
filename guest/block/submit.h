/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* The disk's operations on bios. */
#ifndef PVFS_BLOCK_SUBMIT_H
#define PVFS_BLOCK_SUBMIT_H

#include "compat/block.h"

submit_result_t pvfs_submit_bio(struct bio *bio);
int pvfs_poll_bio(struct bio *bio, struct io_comp_batch *batch, unsigned int flags);

#endif

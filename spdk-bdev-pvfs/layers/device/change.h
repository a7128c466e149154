/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A write or a zeroing on an NVMe drive or target, which completes only when it is sure to last.
 *
 * Either can lose its volatile cache while guests live on: a target when it loses power, and a
 * drive when it is pulled, or when vfio resets it after a pvfsd was killed. Nobody would learn
 * which writes went with it. So each change is flushed before it completes. SPDK's bdev layer
 * cannot ask for FUA.
 */
#pragma once

#include "channel.h"

void change_submit(struct pvfs_io *io);

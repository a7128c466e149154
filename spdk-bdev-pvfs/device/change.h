/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A write or a zeroing on a PCI drive, which completes only when it is sure to last.
 *
 * The drive can lose its volatile cache while guests live on: when it is pulled, and when vfio
 * resets it and powers it down after a pvfsd was killed. Nobody would learn which writes went with
 * it. So each change is flushed before it completes. SPDK's bdev layer cannot ask for FUA.
 */
#pragma once

#include "channel.h"

void change_submit(struct pvfs_io *io);

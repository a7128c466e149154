/* SPDX-License-Identifier: BSD-3-Clause */
/* What SPDK's bdev layer knows or can do, and has no public call for. */
#pragma once

#include "spdk/bdev_module.h"

/* For the application thread. */
bool bdev_is_claimed(const struct spdk_bdev *bdev);

/*
 * Lets this one module examine the bdev, where spdk_bdev_examine() would show it to all. For the
 * application thread.
 */
void bdev_examine_with(struct spdk_bdev *bdev, struct spdk_bdev_module *module);

/*
 * Whether a completed request failed with a status from NVMe. spdk_bdev_io_get_nvme_status() makes
 * one up for every other failure. For the request's thread.
 */
bool bdev_io_has_nvme_status(const struct spdk_bdev_io *io);

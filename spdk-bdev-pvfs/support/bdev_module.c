/* SPDX-License-Identifier: BSD-3-Clause */
#include "bdev_module.h"

struct spdk_bdev_module pvfs_module = { .name = "pvfs" };

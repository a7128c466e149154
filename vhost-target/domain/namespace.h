/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The bdev that SPDK's target gets in a volume's place, for two reasons. When a bdev is removed the
 * target tells hosts that their disk is gone for good, so this one must outlive the connections.
 * And the target leaves a write's FUA bit to the bdev.
 */
#pragma once

#include "pvfs/volume.h"
#include "spdk/bdev_module.h"

struct namespace_bdev {
	struct spdk_bdev bdev;
	char name[sizeof("export:") + PVFS_NAME_MAX];
};

/* Also the name under which volumes are claimed. */
extern struct spdk_bdev_module namespace_module;

/* The caller holds `original`, the volume's bdev, open until it has unregistered this one. */
int namespace_register(struct namespace_bdev *ns, struct pvfs_volume *volume,
		       const struct spdk_bdev *original);

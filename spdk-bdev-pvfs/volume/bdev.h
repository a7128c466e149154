/* SPDX-License-Identifier: BSD-3-Clause */
/* A volume as a bdev, for SPDK's own targets and tools. */
#pragma once

#include "state.h"

int volume_register_bdev(struct pvfs_volume *volume);

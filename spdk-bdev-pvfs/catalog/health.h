/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The health logs of the NVMe drives in use, which the kernel's tools can no longer read. For the
 * application thread.
 */
#pragma once

#include "layers/device/device.h"
#include "pvfs/inventory.h"

void health_watch(const struct pvfs_device *device);
/* Gives the drives that were watched since the last report and their number, and forgets others. */
unsigned int health_report(struct pvfs_drive_facts *facts);
/* For a fiber: waits for the logs that are being read. */
void health_stop(void);

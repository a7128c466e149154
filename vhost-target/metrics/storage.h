/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include "page.h"
#include "pvfs/inventory.h"

/* The metrics of volumes, VMs, pools and drives. */
void storage_metrics(struct page *page, const struct pvfs_inventory *inventory);

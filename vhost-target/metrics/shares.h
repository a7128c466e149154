/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include "page.h"
#include "pvfs/inventory.h"

/* The metrics of the shares whose servers keep a record under `run_dir`. `inventory` may be NULL.
 */
void share_metrics(struct page *page, const char *run_dir, const struct pvfs_inventory *inventory);

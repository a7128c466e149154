/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * VM exits, from KVM's statistics in debugfs, which are read without entering or stopping a vCPU.
 * A VM is the process at the other end of its volumes' sockets.
 */
#pragma once

#include "page.h"
#include "pvfs/inventory.h"

void exit_metrics(struct page *page, const struct pvfs_inventory *inventory, bool with_reasons);

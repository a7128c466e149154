/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A guest's memory matches a remote disk only if no other host has had the disk since the guest
 * last ran. So a guest that moves takes along a short tag of the host that had its lease.
 */
#pragma once

#include <stdint.h>

#define PVFS_MAX_HOST_TAG 0x3fff

struct pvfs_volume;

/* Before pvfs_take_lease(), which then succeeds only after that host. 0 stands for any. */
void pvfs_expect_last_host(struct pvfs_volume *volume, uint16_t tag);

/* What to expect for the volume's client on its next host. Any thread may ask. */
uint16_t pvfs_last_host(const struct pvfs_volume *volume);

/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* What pvfsd adds to virtio-blk. docs/formats.md describes it. */
#ifndef PVFS_BLK_H
#define PVFS_BLK_H

/* The config's byte after `wce`, and its bit. */
#define PVFS_BLK_CONFIG_OFFSET 33
#define PVFS_BLK_HAS_FLUSHED_WRITES 1

/* A request's type: a write, with either or both of these. */
#define PVFS_BLK_T_FLUSHED_WRITE 0x70760000U
#define PVFS_BLK_FLUSH_BEFORE 1U
#define PVFS_BLK_FLUSH_AFTER 2U

#endif

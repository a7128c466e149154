/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* The file system, as the module's start and end see it. Kbuild says whether it is there. */
#ifndef PVFS_FS_MOUNT_H
#define PVFS_FS_MOUNT_H

#ifdef PVFS_FILE_SYSTEM
int pvfs_fs_init(void);
void pvfs_fs_exit(void);
#else
#define pvfs_fs_init() 0
#define pvfs_fs_exit() ((void)0)
#endif

#endif

// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
#include <linux/module.h>

#include "block/disk.h"
#include "fs/mount.h"
#include "ring/poll.h"

static int __init pvfs_init(void)
{
	int err = pvfs_poll_init();

	if (err)
		return err;
	err = pvfs_block_init();
	if (err)
		goto exit_poll;
	err = pvfs_fs_init();
	if (!err)
		return 0;

	pvfs_block_exit();
exit_poll:
	pvfs_poll_exit();
	return err;
}

static void __exit pvfs_exit(void)
{
	pvfs_fs_exit();
	pvfs_block_exit();
	pvfs_poll_exit();
}

module_init(pvfs_init);
module_exit(pvfs_exit);
MODULE_DESCRIPTION("Polled I/O on pvfs volumes and shares");
MODULE_LICENSE("Dual BSD/GPL");

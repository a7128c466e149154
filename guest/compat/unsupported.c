// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * What DKMS installs for a kernel that the driver does not compile for. If its build failed
 * instead, so would the installation of that kernel, and the guest would get no more updates.
 */
#include <linux/module.h>

static int __init say_unsupported(void)
{
	pr_warn("pvfs: this version does not build for this kernel, so volumes stay with virtio_blk\n");
	return 0;
}

static void __exit leave(void)
{
}

module_init(say_unsupported);
module_exit(leave);
MODULE_DESCRIPTION("No driver: pvfs does not build for this kernel");
MODULE_LICENSE("Dual BSD/GPL");

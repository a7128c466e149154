/* SPDX-License-Identifier: BSD-3-Clause */
#include "bdev_private.h"

bool bdev_is_claimed(const struct spdk_bdev *bdev)
{
	return bdev->internal.claim_type != SPDK_BDEV_CLAIM_NONE;
}

void bdev_examine_with(struct spdk_bdev *bdev, struct spdk_bdev_module *module)
{
	if (!module->examine_config)
		return;
	/* The module's call of spdk_bdev_module_examine_done() counts this down again. */
	spdk_spin_lock(&module->internal.spinlock);
	module->internal.action_in_progress++;
	spdk_spin_unlock(&module->internal.spinlock);
	module->examine_config(bdev);
}

bool bdev_io_has_nvme_status(const struct spdk_bdev_io *io)
{
	return io->internal.status == SPDK_BDEV_IO_STATUS_NVME_ERROR;
}

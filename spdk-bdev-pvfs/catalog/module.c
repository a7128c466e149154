/* SPDX-License-Identifier: BSD-3-Clause */
/* What SPDK's bdev layer calls as it starts and stops. */
#include "catalog.h"
#include "device/bounce.h"
#include "support/clock.h"

static int start(void)
{
	clock_init();

	int rc = bounce_start();

	return rc ? rc : keeper_start();
}

static int context_size(void)
{
	return sizeof(struct pvfs_io);
}

struct spdk_bdev_module pvfs_module = {
	.name = "pvfs",
	.module_init = start,
	.module_fini = bounce_stop,
	.fini_start = keeper_stop,
	.async_fini_start = true,
	.get_ctx_size = context_size,
};

SPDK_BDEV_MODULE_REGISTER(pvfs, &pvfs_module)

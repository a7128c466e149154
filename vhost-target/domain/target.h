/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's NVMe/TCP target, with a poll group on each core. Opening and closing are for fibers. */
#pragma once

#include "pvfs/error.h"
#include "spdk/nvmf.h"

/* `address` must last. Close it after a failure too, and only when it has no subsystems. */
int target_open(const struct spdk_nvme_transport_id *address, unsigned int sleep_after_ms,
		struct pvfs_error *error);
void target_close(void);

/* An inactive subsystem for one namespace, which allows no host yet; or NULL. For fibers. */
struct spdk_nvmf_subsystem *target_add_subsystem(const char *nqn);

/* SPDX-License-Identifier: BSD-3-Clause */
/* A storage domain's front end for the bdev module. All is for the application thread. */
#pragma once

#include "fiber.h"
#include "subsystem.h"

/* From now on every volume is exported at `address`, which must last. */
int exports_start(const struct spdk_nvme_transport_id *address, unsigned int sleep_after_ms,
		  struct pvfs_error *error);

/* Disconnects every host once its requests have finished, and then calls `done`. */
void exports_stop(spdk_msg_fn done);
bool exports_are_stopping(void);

/* Held by a fiber through any change to a subsystem, or to a volume's allowed hosts. */
extern struct fiber_lock exports_lock;

/* The open subsystem of the volume with that name, or NULL. Without the lock, until a wait. */
struct subsystem *exports_find(const char *volume);

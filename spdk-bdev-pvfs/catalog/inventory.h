/* SPDX-License-Identifier: BSD-3-Clause */
/* The writer's side of pvfs/inventory.h. For the application thread. */
#pragma once

/* Publishes a new inventory, if pvfs_start_measuring() has asked for them. It never waits. */
void inventory_take(void);
/* For a fiber. */
void inventory_stop(void);

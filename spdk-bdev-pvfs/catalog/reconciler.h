/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The fiber that lets go of bases that are removed, and keeps trying whatever is offline. Its calls
 * are for the application thread; wakeup.h wakes it.
 */
#pragma once

int reconciler_start(void);
/* Begins to bring the records of the state file online. */
int reconciler_restore(void);
/* Takes all offline, and then calls spdk_bdev_module_fini_start_done(). */
void reconciler_stop(void);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Making remote bases again, outside the catalog's lock: a lost link must hold up nothing else. For
 * the application thread.
 */
#pragma once

#include "records.h"

/*
 * Tries in the background with a copy of `base`, and wakes the reconciler if that works. `why` gets
 * the failure of the previous attempt.
 */
void reconnect_start(const struct base *base, struct pvfs_error *why);
/* For a fiber: waits for the attempts that are under way. */
void reconnect_stop_all(void);

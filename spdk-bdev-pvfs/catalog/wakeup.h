/* SPDX-License-Identifier: BSD-3-Clause */
/* How the files that the reconciler calls can wake it in turn. For the application thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Has the reconciler look at the records again. It is also for outside fibers. */
void reconcile_soon(void);

/* For the reconciler's fiber. The second returns false if the time passes without a wake-up. */
void wakeup_wait(void);
bool wakeup_wait_for(uint64_t microseconds);

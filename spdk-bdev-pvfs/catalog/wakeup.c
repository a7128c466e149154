/* SPDX-License-Identifier: BSD-3-Clause */
#include "wakeup.h"

#include "support/fiber.h"

static struct waiter wakeup;

void reconcile_soon(void)
{
	waiter_done(&wakeup, 0);
}

void wakeup_wait(void)
{
	waiter_wait(&wakeup);
}

bool wakeup_wait_for(uint64_t microseconds)
{
	return waiter_wait_for(&wakeup, microseconds) == 0;
}

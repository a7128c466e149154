/* SPDX-License-Identifier: BSD-3-Clause */
#include "clock.h"

#include "spdk/env.h"
#include "spdk/util.h"

uint64_t clock_scale;

void clock_init(void)
{
	clock_scale = (SPDK_SEC_TO_NSEC << 32) / spdk_get_ticks_hz();
}

/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include <stdint.h>
#include <stdlib.h>

/* Never 0. */
static inline uint64_t random_id(void)
{
	return ((uint64_t)arc4random() << 32 | arc4random()) | 1;
}

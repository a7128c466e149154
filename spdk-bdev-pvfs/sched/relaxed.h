/* SPDX-License-Identifier: BSD-3-Clause */
/* Values that the lanes share, and that order nothing. */
#pragma once

#include <stdatomic.h>

#define LOAD(variable) atomic_load_explicit(&(variable), memory_order_relaxed)
#define STORE(variable, value) atomic_store_explicit(&(variable), value, memory_order_relaxed)

/* A store that changes nothing would still take the line from every reader. */
#define UPDATE(variable, value)                                                                    \
	do {                                                                                       \
		if (LOAD(variable) != (value))                                                     \
			STORE(variable, value);                                                    \
	} while (0)

/* SPDX-License-Identifier: BSD-3-Clause */
/* An NVMe controller, by SPDK's name for it. For fibers. */
#pragma once

#include <stdbool.h>

/* False while it is being reset, and after a reset that failed. */
bool controller_is_enabled(const char *controller);

/* Afterwards it works on none of the commands that it had. */
void controller_reset(const char *controller);

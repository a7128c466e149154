/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's log, with a bound: anyone on the network can cause lines, and a serial console is slow. */
#pragma once

#include "spdk/log.h"

/* To stderr, from any thread. */
__attribute__((format(printf, 5, 0))) spdk_log_cb log_line;

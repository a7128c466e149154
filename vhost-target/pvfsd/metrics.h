/* SPDX-License-Identifier: BSD-3-Clause */
/* pvfsd's /metrics. Both are for the application thread, the first before any volume is made. */
#pragma once

#include "options.h"
#include "pvfs/error.h"

int metrics_start(const struct options *options, struct pvfs_error *error);
void metrics_stop(void);

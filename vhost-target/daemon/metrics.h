/* SPDX-License-Identifier: BSD-3-Clause */
/* pvfsd's /metrics. */
#pragma once

#include "options.h"
#include "page.h"
#include "pvfs/inventory.h"

/* On one of the server's threads. There may be no inventory yet. */
typedef void metrics_source(struct page *page, const struct pvfs_inventory *inventory);

/* For the application thread, before any volume is made. `more` may be NULL. */
int metrics_start(const struct options *options, metrics_source *more, struct pvfs_error *error);

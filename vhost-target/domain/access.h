/* SPDX-License-Identifier: BSD-3-Clause */
/* Which hosts may connect to a volume. For fibers, which must not hold exports_lock. */
#pragma once

#include "hosts.h"
#include "spdk/json.h"

/* Lets the host in, or gives it another key. The change is durable when this returns. */
int access_allow(const char *volume, const struct host *host, struct pvfs_error *error);

/* Once this has returned, no write of that host lands. */
int access_deny(const char *volume, const char *host_nqn, struct pvfs_error *error);

/* Writes an array's elements: each volume, with its hosts and its reservation. */
void access_list(struct spdk_json_write_ctx *w);

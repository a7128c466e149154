/* SPDX-License-Identifier: BSD-3-Clause */
/* Each writes the elements of a listing. They may run in the middle of a change. */
#pragma once

#include "spdk/json.h"

void list_volumes(struct spdk_json_write_ctx *w);
void list_pools(struct spdk_json_write_ctx *w);
void list_snapshots(struct spdk_json_write_ctx *w);
void list_jobs(struct spdk_json_write_ctx *w);
void list_vms(struct spdk_json_write_ctx *w);

/* SPDX-License-Identifier: BSD-3-Clause */
/* Each writes the elements of a listing. They may run in the middle of a change. */
#pragma once

#include "pvfs/rpc.h"

/* Adds the member online, and any reason. */
void write_condition(bool online, const struct pvfs_error *why, struct spdk_json_write_ctx *w);

void list_volumes(struct spdk_json_write_ctx *w);
void list_snapshots(struct spdk_json_write_ctx *w);
void list_jobs(struct spdk_json_write_ctx *w);
void list_ended_jobs(struct spdk_json_write_ctx *w);
void list_vms(struct spdk_json_write_ctx *w);

/* Answers with the id of a job that a call has begun, or with `true` for 0. Returns 0. */
int reply_with_job(struct rpc_call *call, uint64_t job);

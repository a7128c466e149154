/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The job that merges the places which deleted snapshots have left part empty: see
 * map/compaction.h. It keeps no guest waiting. A guest that changes a cluster meanwhile calls that
 * cluster's move off, and it is tried again later.
 */
#pragma once

/* The compactor's work. */
void compact_work(void *pool);

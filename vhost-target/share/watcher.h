/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The threads that follow the host's changes, and the requests of pvfs_fuse.h. The threads start
 * when a guest first attaches a table, so the stock driver pays nothing for them.
 */
#pragma once

/* Before the seccomp filter. It takes `mounts_fd`, which signals changes to our mounts. */
int watcher_init(int mounts_fd);

/* The guest has gone. */
void watcher_reset(void);

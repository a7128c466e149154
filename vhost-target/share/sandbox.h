/* SPDX-License-Identifier: BSD-3-Clause */
/* Confining the server. Each of these ends the process if it fails. */
#pragma once

/* In the supervisor, before it forks: the namespaces that only a child can enter. */
void sandbox_prepare(void);

/*
 * In the server, while it has one thread. The share becomes its root, and /proc/self/fd its
 * working directory. Returns an O_PATH descriptor of the share. `*mounts` gets /proc/self/mounts,
 * which shows only what is below that root, or -1.
 */
int sandbox_enter(int *mounts);

/* For all of its threads, once they need nothing more to start. */
void sandbox_filter_calls(void);

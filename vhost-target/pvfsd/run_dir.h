/* SPDX-License-Identifier: BSD-3-Clause */
/* The run folder's rights: other users get to the volumes' sockets, and to nothing else. */
#pragma once

/*
 * Call it before SPDK starts, with the folder locked. Returns the absolute path of the sockets'
 * folder, which has no socket left in it, for the caller to free. A failure ends the process.
 */
char *run_dir_prepare(const char *run_dir);

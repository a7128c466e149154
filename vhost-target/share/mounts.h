/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Other file systems within the share. The host must be able to unmount one that the guest has
 * stopped using, and the syncfs of a guest that takes them all for one must reach each. Any thread
 * may call these.
 */
#pragma once

#include "nodes.h"

/* Starts the thread that closes the descriptors of unused mounts. */
int mounts_start(void);

/* For syncfs. `top` lies on another mount than its parent. */
void mounts_note(const struct node *top);
void mounts_forget(void);

/* The file system of `directory`, and all that were noted. */
int mounts_sync(const struct node *directory);

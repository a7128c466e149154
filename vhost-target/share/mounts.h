/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Other file systems within the share, for a guest that takes them all for one: its syncfs must
 * reach each. Any thread may call these.
 */
#pragma once

#include "nodes.h"

/* `top` is held, and lies on another mount than its parent. */
void mounts_note(struct node *top);
void mounts_forget(void);

/* The file system of `directory`, and all that were noted. */
int mounts_sync(const struct node *directory);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Files that give rights to whoever reaches them on the host: setuid and setgid programs, programs
 * with capabilities, and device nodes. Without --privileged-files, a guest can neither make one nor
 * change one of the host's and leave it its rights. These return -EPERM for what is refused.
 */
#pragma once

#include "nodes.h"

#define CAPABILITY_XATTR "security.capability"

/* `mode` includes the type. */
int privileged_check_new(mode_t mode, uint32_t device);

/* Before the file gets another name, under which it would outlast the host's upgrade of it. */
int privileged_check_link(const struct node *node);

/* Before a chmod. Returns 1 if the file has that mode already, and the chmod must be left out. */
int privileged_prepare_mode(const struct node *node, mode_t mode);

/* Before a change to who may open the file. A program loses its capabilities. */
int privileged_prepare_access(const struct node *node);

/* Before an xattr is set or removed, by its name on the host. An ACL ends setuid and setgid. */
int privileged_prepare_xattr(const struct node *node, const char *name, bool sets);

/* Before the file is mapped for writing, which does not end setuid as a write does. */
int privileged_check_mapping(const struct statx *status);

/* Before this thread changes a file's data. `keep` is the guest's wish for the setuid bit. */
int privileged_prepare_write(struct node *node, bool keep);

/* Before an open or a truncation: the host may have set a bit since the last write. */
void privileged_forget_mode(struct node *node);

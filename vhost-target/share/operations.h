/* SPDX-License-Identifier: BSD-3-Clause */
/* The operations that dispatch() chooses among, and what they share. */
#pragma once

#include <errno.h>

#include "dispatch.h"
#include "options.h"

static inline int checked(long result)
{
	return result < 0 ? -errno : (int)result;
}

/* attributes.c */
int op_get_attributes(struct request *request);
int op_statx(struct request *request);
int op_set_attributes(struct request *request);
int op_statfs(struct request *request);
uint64_t guest_inode_number(const struct node *node, uint64_t inode);
void fill_entry(struct fuse_entry_out *entry, const struct node *parent, struct node *node,
		const struct statx *status);

/* names.c */
int op_look_up(struct request *request);
int op_read_link(struct request *request);
int op_make(struct request *request);
int op_link(struct request *request);
int op_remove(struct request *request);
int op_rename(struct request *request);
int look_up_entry(struct node *parent, const char *name, struct fuse_entry_out *entry);
mode_t mode_for_new(const struct node *parent, uint32_t mode, uint32_t umask);

/* opening.c */
int op_open(struct request *request);
int op_create(struct request *request);
int op_flush(struct request *request);
int op_release(struct request *request);

/* listing.c */
int op_read_directory(struct request *request);

/* data.c */
int op_read(struct request *request);
int op_write(struct request *request);
int op_fsync(struct request *request);
int op_syncfs(struct request *request);
int op_fallocate(struct request *request);
int op_lseek(struct request *request);
int op_copy_range(struct request *request);

/* xattrs.c */
int op_get_xattr(struct request *request);
int op_set_xattr(struct request *request);
int op_list_xattrs(struct request *request);
int op_remove_xattr(struct request *request);
/* Before a file's data or owner changes. The host does this itself, unless the xattr is mapped. */
int drop_file_capabilities(const struct node *node);

/* dax.c */
int op_map(struct request *request);
int op_unmap(struct request *request);
/* Whether the guest should use the window for this file. */
bool suits_dax(const struct node *node, const struct statx *status);

/* watcher.c */
int op_attach_table(struct request *request);
int op_subscribe(struct request *request);
int op_unsubscribe(struct request *request);
int op_read_events(struct request *request);

/* locks.c */
int op_get_lock(struct request *request);
int op_set_lock(struct request *request);

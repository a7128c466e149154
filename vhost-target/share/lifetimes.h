/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Which replies the guest may keep until their versions move: those about a file that was watched
 * before we looked at it, and that nobody can be writing through a mapping. All others keep the
 * cache mode's lifetime. Any thread may call these, with nodes that it holds.
 */
#pragma once

#include <linux/fuse.h>

#include "nodes.h"

/* Before a file's attributes or data, or a directory's names, are read. True if they will last. */
bool lifetimes_prepare(struct node *node);

/* The same at an open, which must not leave the guest with data from before it. */
bool lifetimes_prepare_open(struct node *node);

/* Attributes for which lifetimes_prepare() has returned true. */
void lifetimes_extend_attributes(struct node *node, const struct statx *status,
				 struct fuse_attr_out *out);

/* One lookup or creation. The three steps are in this order. */
struct entry_lifetime {
	uint64_t last_serial;
	bool parent_is_watched, is_watched, attributes_last;
	bool is_being_written; /* for the caller to set, if it has just opened the file to write */
};

struct entry_lifetime lifetimes_begin_entry(struct node *parent);
/* `name` may be NULL. This may bring `status` up to date, or leave the watch pending. */
void lifetimes_watch_entry(struct entry_lifetime *lifetime, const struct node *parent,
			   const char *name, struct node *node, struct statx *status);
void lifetimes_extend_entry(const struct entry_lifetime *lifetime, struct fuse_entry_out *entry);

/* Adds one pending watch, and all that are due: see pending_watches.h. */
void lifetimes_add_pending_watches(void);

/* Looks at the doubtful files that are due by then, and ends the lifetimes that no longer hold. */
void lifetimes_recheck(uint64_t now_ns);

/* For a lock: once it returns, nothing that lasts is older than the call. */
void lifetimes_settle(void);

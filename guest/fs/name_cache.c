// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * For how long a dentry can be believed. Its d_fsdata has the tick at which it was looked up and
 * the flags below, in one word so that two replies cannot mix theirs. It is 0 once the dentry has
 * been expired. Its d_time is its time-out.
 */
#include <linux/namei.h>

#include "node.h"

#define LASTS BIT(0)	  /* it has no time-out */
#define IS_WATCHED BIT(1) /* see PVFS_ATTR_WATCHED */
#define TICK_SHIFT 2

void pvfs_renew_name(struct dentry *dentry, const struct fuse_entry_out *entry, u64 tick)
{
	unsigned long word = tick << TICK_SHIFT;

	if (pvfs_lasts(dentry->d_sb->s_fs_info, entry->entry_valid))
		word |= LASTS | (entry->attr.flags & PVFS_ATTR_WATCHED ? IS_WATCHED : 0);
	else
		WRITE_ONCE(dentry->d_time,
			   pvfs_expiry(entry->entry_valid, entry->entry_valid_nsec));
	WRITE_ONCE(dentry->d_fsdata, (void *)word);
}

void pvfs_expire_name(struct dentry *dentry)
{
	WRITE_ONCE(dentry->d_fsdata, NULL);
}

static bool has_timed_out(const struct dentry *dentry, unsigned long word)
{
	return !word || (!(word & LASTS) && !time_before(jiffies, READ_ONCE(dentry->d_time)));
}

/* Under RCU. A change to one file leaves the watched names beside it standing. */
static bool versions_stand(const struct dentry *dentry, unsigned long word)
{
	const struct pvfs_share *share = dentry->d_sb->s_fs_info;
	u64 tick = word >> TICK_SHIFT;
	const struct inode *inode, *parent;

	inode = d_inode_rcu(dentry);
	if (inode && !pvfs_stands(share, tick, &pvfs_node_of(inode)->version->status))
		return false;
	if (inode && (word & IS_WATCHED))
		return true;
	parent = d_inode_rcu(READ_ONCE(dentry->d_parent));
	return parent && pvfs_stands(share, tick, &pvfs_node_of(parent)->version->content);
}

bool pvfs_name_is_trusted(const struct dentry *dentry, unsigned int flags)
{
	const struct pvfs_share *share = dentry->d_sb->s_fs_info;
	unsigned long word = (unsigned long)READ_ONCE(dentry->d_fsdata);

	if (has_timed_out(dentry, word) ||
	    (flags & (LOOKUP_REVAL | LOOKUP_EXCL | LOOKUP_RENAME_TARGET)))
		return false;
	/* An open must find the file that has the name now, and its size. */
	if ((flags & LOOKUP_OPEN) && !d_is_dir(dentry) && (share->features & FUSE_AUTO_INVAL_DATA))
		return false;
	if (!(word & LASTS) && word >> TICK_SHIFT <= READ_ONCE(share->lock_tick))
		return false;
	if (flags & LOOKUP_RCU)
		return versions_stand(dentry, word);
	guard(rcu)();
	return versions_stand(dentry, word);
}

/* Our inode keeps a file's space in use on the host, even if it is deleted there. */
int pvfs_name_is_not_worth_keeping(const struct dentry *dentry)
{
	unsigned long word = (unsigned long)READ_ONCE(dentry->d_fsdata);

	if (d_really_is_negative(dentry))
		return has_timed_out(dentry, word);
	return !d_inode(dentry)->i_nlink ||
	       (pvfs_is_large(d_inode(dentry)) && has_timed_out(dentry, word));
}

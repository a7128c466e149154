// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Inodes and their attributes: when to believe ours, and when the server's. */
#include <asm/syscall.h>
#include <linux/fs.h>
#include <linux/hash.h>
#include <linux/posix_acl.h>
#include <linux/sched/task_stack.h>

#include "node.h"

#define LONGEST_LIFETIME_S (365 * 86400)

static const struct inode_operations symlink_inode_ops;

int pvfs_ask(struct inode *inode, u32 opcode, const void *in, size_t in_size, void *out,
	     size_t out_size)
{
	struct pvfs_call *call __free(pvfs_call) = pvfs_call_on(inode, opcode, in_size, out_size);
	int err;

	if (!call)
		return -ENOMEM;
	memcpy(call->in, in, in_size);
	err = pvfs_call_run(call);
	if (err < 0)
		return err;
	memcpy(out, call->out, out_size);
	return 0;
}

unsigned long pvfs_expiry(u64 seconds, u32 nanoseconds)
{
	return jiffies + min_t(u64, seconds, LONGEST_LIFETIME_S) * HZ + nanoseconds / TICK_NSEC;
}

/*
 * Names the current system call. What its own path walk has fetched is fresh enough for it, even if
 * the server allows no caching: that saves a GETATTR after each LOOKUP. A later call has the same
 * name only within the same tick and with the same arguments, and then it walks the path again.
 */
static unsigned long this_visit(void)
{
	struct pt_regs *regs = task_pt_regs(current);
	unsigned long arguments[6], visit = (unsigned long)current + syscall_get_nr(current, regs);

	if (current->flags & (PF_KTHREAD | PF_IO_WORKER))
		return 0;
	syscall_get_arguments(current, regs, arguments);
	visit = (visit * GOLDEN_RATIO_64 + arguments[0]) * GOLDEN_RATIO_64 + arguments[1];
	return visit * GOLDEN_RATIO_64 + jiffies;
}

bool pvfs_is_fresh(struct inode *inode)
{
	struct pvfs_node *node = pvfs_node_of(inode);
	unsigned long visit = READ_ONCE(node->visit);
	/* Acquire: a reader that finds them fresh must also see the size and the invalidation. */
	u64 fetched = smp_load_acquire(&node->fetched_tick);

	if (fetched <= READ_ONCE(node->suspicion_tick) ||
	    !pvfs_stands(pvfs_share_of(inode), fetched, &node->version->status))
		return false;
	if (READ_ONCE(node->lasts))
		return true;
	if (fetched <= READ_ONCE(pvfs_share_of(inode)->lock_tick))
		return false;
	return time_before(jiffies, READ_ONCE(node->expiry)) || (visit && visit == this_visit());
}

void pvfs_expire(struct inode *inode)
{
	WRITE_ONCE(pvfs_node_of(inode)->lasts, false);
	WRITE_ONCE(pvfs_node_of(inode)->expiry, jiffies);
	WRITE_ONCE(pvfs_node_of(inode)->visit, 0);
}

void pvfs_note_change(struct inode *inode)
{
	struct pvfs_node *node = pvfs_node_of(inode);

	pvfs_stamp(pvfs_share_of(inode), &node->data_tick);
	WRITE_ONCE(node->times_stale, true);
}

void pvfs_begin_change(struct inode *inode)
{
	spin_lock(&inode->i_lock);
	pvfs_node_of(inode)->changes++;
	spin_unlock(&inode->i_lock);
}

void pvfs_end_change(struct inode *inode, loff_t end)
{
	spin_lock(&inode->i_lock);
	pvfs_node_of(inode)->changes--;
	pvfs_note_change(inode);
	if (end > inode->i_size)
		i_size_write(inode, end);
	spin_unlock(&inode->i_lock);
}

static struct timespec64 to_time(u64 seconds, u32 nanoseconds)
{
	return (struct timespec64){ seconds, min_t(u32, nanoseconds, NSEC_PER_SEC - 1) };
}

static bool fits(const struct inode *inode, const struct fuse_attr *attr)
{
	return !inode_wrong_type(inode, attr->mode) && attr->size <= MAX_LFS_FILESIZE;
}

/* Under i_lock. Returns true if the reply to a call of that tick may lack some of our writes. */
static bool data_is_newer(struct inode *inode, u64 tick)
{
	struct pvfs_node *node = pvfs_node_of(inode);

	/* A page goes from dirty to writeback, and from there into `data_tick`. */
	if (node->changes || mapping_tagged(inode->i_mapping, PAGECACHE_TAG_DIRTY))
		return true;
	smp_rmb();
	if (mapping_tagged(inode->i_mapping, PAGECACHE_TAG_WRITEBACK))
		return true;
	smp_rmb();
	return tick <= READ_ONCE(node->data_tick);
}

/* Under i_lock. Invalidates the pages if someone else has changed the data. */
static void take_size(struct inode *inode, const struct fuse_attr *attr, u64 tick)
{
	struct pvfs_node *node = pvfs_node_of(inode);
	struct timespec64 mtime = inode_get_mtime(inode);

	WRITE_ONCE(node->host_size, attr->size);
	if (data_is_newer(inode, tick)) {
		if (attr->size > inode->i_size && !inode->i_mapping->nrpages)
			i_size_write(inode, attr->size);
		return;
	}

	bool is_ours =
		pvfs_has(inode, FUSE_WRITEBACK_CACHE) && node->data_tick >= node->compared_tick;
	bool changed =
		attr->size != inode->i_size || (pvfs_has(inode, FUSE_AUTO_INVAL_DATA) && !is_ours &&
						!timespec64_equal(&mtime, &node->compared_mtime));

	if (changed) {
		atomic_inc(&node->invalidations);
		smp_mb__after_atomic(); /* a reader that goes by the new size must notice it */
	}
	i_size_write(inode, attr->size);
	node->compared_mtime = mtime;
	node->compared_tick = tick;
	WRITE_ONCE(node->times_stale, false);
	WRITE_ONCE(node->size_unsure, false);
	WRITE_ONCE(node->append_unchecked, false);
}

static void take_attributes(struct inode *inode, const struct fuse_attr *attr, u64 seconds,
			    u32 nanoseconds, u64 tick)
{
	struct timespec64 ctime = to_time(attr->ctime, attr->ctimensec), old_ctime;
	struct pvfs_node *node = pvfs_node_of(inode);
	bool status_changed;

	spin_lock(&inode->i_lock);
	if (tick < node->attributes_tick) {
		spin_unlock(&inode->i_lock);
		return;
	}
	node->attributes_tick = tick;
	/* Its size will not be taken, so it must be asked for again. */
	if (pvfs_lasts(pvfs_share_of(inode), seconds) && S_ISREG(inode->i_mode) &&
	    data_is_newer(inode, tick))
		seconds = 1;
	WRITE_ONCE(node->expiry, pvfs_expiry(seconds, nanoseconds));
	WRITE_ONCE(node->lasts, pvfs_lasts(pvfs_share_of(inode), seconds));
	old_ctime = inode_get_ctime(inode);
	/* Two changes within one tick of the host's clock leave the same ctime. */
	status_changed =
		!timespec64_equal(&ctime, &old_ctime) || inode->i_mode != attr->mode ||
		!pvfs_stands(pvfs_share_of(inode), node->fetched_tick, &node->version->status);

	inode->i_ino = attr->ino;
	inode->i_mode = attr->mode;
	inode->i_blocks = attr->blocks;
	i_uid_write(inode, attr->uid);
	i_gid_write(inode, attr->gid);
	set_nlink(inode, attr->nlink);
	inode_set_atime_to_ts(inode, to_time(attr->atime, attr->atimensec));
	inode_set_mtime_to_ts(inode, to_time(attr->mtime, attr->mtimensec));
	inode_set_ctime_to_ts(inode, ctime);
	/* A server that clears privileges on a write finds file capabilities by itself. */
	if (is_sxid(attr->mode) || (status_changed && !pvfs_has(inode, FUSE_HANDLE_KILLPRIV_V2)))
		inode_set_flags(inode, 0, S_NOSEC);
	take_size(inode, attr, tick);
	smp_store_release(&node->fetched_tick, tick); /* see pvfs_is_fresh() */
	spin_unlock(&inode->i_lock);

	if (status_changed && IS_POSIXACL(inode))
		forget_all_cached_acls(inode);
	pvfs_finish_invalidation(inode);
}

bool pvfs_inode_confirm(struct inode *inode, const struct fuse_entry_out *entry, u64 tick)
{
	struct pvfs_node *node = pvfs_node_of(inode);

	if (node->id != entry->nodeid || node->generation != entry->generation ||
	    !fits(inode, &entry->attr))
		return false;
	atomic64_inc(&node->lookups);
	take_attributes(inode, &entry->attr, entry->attr_valid, entry->attr_valid_nsec, tick);
	WRITE_ONCE(node->visit, entry->attr_valid ? 0 : this_visit());
	return true;
}

static int is_entrys(struct inode *inode, void *argument)
{
	const struct fuse_entry_out *entry = argument;
	const struct pvfs_node *node = pvfs_node_of(inode);

	return node->id == entry->nodeid && node->generation == entry->generation &&
	       !inode_wrong_type(inode, entry->attr.mode);
}

static int set_up(struct inode *inode, void *argument)
{
	const struct fuse_entry_out *entry = argument;

	pvfs_node_of(inode)->id = entry->nodeid;
	pvfs_node_of(inode)->generation = entry->generation;
	pvfs_node_of(inode)->version = pvfs_version_of(pvfs_share_of(inode), entry->nodeid);
	pvfs_node_of(inode)->counted_version = pvfs_data_version(inode);
	inode->i_mode = entry->attr.mode;
	inode->i_flags |= S_NOATIME | S_NOCMTIME; /* the host keeps the times */
	inode->i_op = &pvfs_file_inode_ops;
	if (S_ISREG(inode->i_mode)) {
		inode->i_fop = &pvfs_file_ops;
		inode->i_data.a_ops = &pvfs_address_space_ops;
		mapping_set_release_always(&inode->i_data);
	} else if (S_ISDIR(inode->i_mode)) {
		inode->i_op = &pvfs_directory_inode_ops;
		inode->i_fop = &pvfs_directory_ops;
	} else if (S_ISLNK(inode->i_mode)) {
		inode->i_op = &symlink_inode_ops;
	} else {
		init_special_inode(inode, inode->i_mode, new_decode_dev(entry->attr.rdev));
	}
	return 0;
}

struct inode *pvfs_inode_get(struct super_block *sb, const struct fuse_entry_out *entry, u64 tick)
{
	struct inode *inode = NULL;
	int err = -EIO;

	if (entry->nodeid && fs_umode_to_ftype(entry->attr.mode) != FT_UNKNOWN &&
	    entry->attr.size <= MAX_LFS_FILESIZE) {
		inode = iget5_locked(sb, entry->nodeid, is_entrys, set_up, (void *)entry);
		err = -ENOMEM;
	}
	if (!inode) {
		pvfs_forget(sb->s_fs_info, entry->nodeid, 1);
		return ERR_PTR(err);
	}
	pvfs_inode_confirm(inode, entry, tick);
	if (inode_state_read_once(inode) & I_NEW)
		unlock_new_inode(inode);
	return inode;
}

static int take_reply(struct inode *inode, const struct pvfs_call *call)
{
	const struct fuse_attr_out *out = call->out;

	if (!fits(inode, &out->attr))
		return -EIO;
	take_attributes(inode, &out->attr, out->attr_valid, out->attr_valid_nsec,
			call->header.unique);
	return 0;
}

/* Our own append has moved the mtime, so taking that would drop all of the file's pages. */
static bool confirms_appends(struct inode *inode, const struct pvfs_call *call)
{
	const struct fuse_attr_out *out = call->out;
	bool matches;

	spin_lock(&inode->i_lock);
	matches = out->attr.size == inode->i_size;
	if (matches && !data_is_newer(inode, call->header.unique))
		WRITE_ONCE(pvfs_node_of(inode)->append_unchecked, false);
	spin_unlock(&inode->i_lock);
	return matches;
}

static int get_attributes(struct inode *inode, bool after_append)
{
	struct pvfs_call *call __free(pvfs_call) = pvfs_call_on(
		inode, FUSE_GETATTR, sizeof(struct fuse_getattr_in), sizeof(struct fuse_attr_out));
	int err = call ? pvfs_call_run(call) : -ENOMEM;

	if (err < 0)
		return err;
	return after_append && confirms_appends(inode, call) ? 0 : take_reply(inode, call);
}

int pvfs_fetch_attributes(struct inode *inode)
{
	return get_attributes(inode, false);
}

int pvfs_check_appends(struct inode *inode)
{
	return get_attributes(inode, true);
}

int pvfs_refresh(struct inode *inode)
{
	return pvfs_is_fresh(inode) ? 0 : pvfs_fetch_attributes(inode);
}

int pvfs_permission(struct mnt_idmap *idmap, struct inode *inode, int mask)
{
	/* No owner or mode could keep this caller out. */
	bool overrides = cap_raised(current_cap(), CAP_DAC_OVERRIDE) &&
			 current_user_ns() == &init_user_ns &&
			 (S_ISDIR(inode->i_mode) || !(mask & MAY_EXEC));
	int err = 0;

	if (!overrides && !pvfs_is_fresh(inode))
		err = mask & MAY_NOT_BLOCK ? -ECHILD : pvfs_fetch_attributes(inode);
	err = err ?: generic_permission(idmap, inode, mask);
	if (!err && mask == MAY_READ)
		pvfs_subscribe_if_watching(inode);
	return err;
}

int pvfs_getattr(struct mnt_idmap *idmap, const struct path *path, struct kstat *stat, u32 mask,
		 unsigned int flags)
{
	struct inode *inode = d_inode(path->dentry);
	bool wants_times = mask & (STATX_MTIME | STATX_CTIME | STATX_BLOCKS | STATX_NLINK);
	int err = 0;

	if (!(flags & AT_STATX_DONT_SYNC)) {
		/* The host sets the times when it gets the data. */
		if (wants_times && inode->i_mapping->nrpages)
			err = pvfs_write_back(inode, 0, LLONG_MAX);
		if (!err && ((flags & AT_STATX_FORCE_SYNC) || !pvfs_is_fresh(inode) ||
			     (wants_times && READ_ONCE(pvfs_node_of(inode)->times_stale))))
			err = pvfs_fetch_attributes(inode);
	}
	if (err)
		return err;
	scoped_guard(rcu) {
		struct inode *parent = d_inode_rcu(READ_ONCE(path->dentry->d_parent));

		if (parent)
			WRITE_ONCE(pvfs_node_of(parent)->wants_attributes, true);
	}
	generic_fillattr(idmap, mask, inode, stat);
	return 0;
}

static void encode_changes(const struct iattr *attr, struct fuse_setattr_in *in)
{
	unsigned int valid = attr->ia_valid;

	if (valid & ATTR_MODE) {
		in->valid |= FATTR_MODE;
		in->mode = attr->ia_mode;
	}
	if (valid & ATTR_UID) {
		in->valid |= FATTR_UID;
		in->uid = from_kuid(&init_user_ns, attr->ia_uid);
	}
	if (valid & ATTR_GID) {
		in->valid |= FATTR_GID;
		in->gid = from_kgid(&init_user_ns, attr->ia_gid);
	}
	if (valid & ATTR_SIZE) {
		in->valid |= FATTR_SIZE | (capable(CAP_FSETID) ? 0 : FATTR_KILL_SUIDGID);
		in->size = attr->ia_size;
	}
	if (valid & ATTR_ATIME) {
		in->valid |= FATTR_ATIME | (valid & ATTR_ATIME_SET ? 0 : FATTR_ATIME_NOW);
		in->atime = attr->ia_atime.tv_sec;
		in->atimensec = attr->ia_atime.tv_nsec;
	}
	/* A truncation sets the time by itself, and needs no ownership for it. */
	if ((valid & ATTR_MTIME) && (valid & (ATTR_SIZE | ATTR_MTIME_SET)) != ATTR_SIZE) {
		in->valid |= FATTR_MTIME | (valid & ATTR_MTIME_SET ? 0 : FATTR_MTIME_NOW);
		in->mtime = attr->ia_mtime.tv_sec;
		in->mtimensec = attr->ia_mtime.tv_nsec;
	}
	if ((valid & ATTR_FILE) && S_ISREG(file_inode(attr->ia_file)->i_mode)) {
		in->valid |= FATTR_FH;
		in->fh = pvfs_handle_of(attr->ia_file)->id;
	}
}

static void take_truncation(struct inode *inode, loff_t size, u64 tick)
{
	struct pvfs_node *node = pvfs_node_of(inode);
	u64 now = atomic64_read(&pvfs_share_of(inode)->clock);
	loff_t old_size;

	spin_lock(&inode->i_lock);
	old_size = inode->i_size;
	i_size_write(inode, size);
	WRITE_ONCE(node->host_size, size);
	/* Any other call that has begun may have seen the old size. */
	node->attributes_tick = now + (now != tick);
	spin_unlock(&inode->i_lock);
	truncate_pagecache(inode, min(size, old_size));
}

int pvfs_setattr(struct mnt_idmap *idmap, struct dentry *dentry, struct iattr *attr)
{
	struct inode *inode = d_inode(dentry);
	struct pvfs_call *call __free(pvfs_call) = pvfs_call_on(
		inode, FUSE_SETATTR, sizeof(struct fuse_setattr_in), sizeof(struct fuse_attr_out));
	int err = call ? pvfs_refresh(inode) : -ENOMEM;

	/* A write that arrived later would undo a size or a time. */
	err = err ?: setattr_prepare(idmap, dentry, attr) ?: pvfs_quiesce(inode);
	if (err)
		return err;
	encode_changes(attr, call->in);
	if (((struct fuse_setattr_in *)call->in)->valid & FATTR_FH)
		call->handle = pvfs_handle_of(attr->ia_file);
	err = pvfs_call_run(call);
	if (err >= 0 && (attr->ia_valid & ATTR_SIZE))
		take_truncation(inode, attr->ia_size, call->header.unique);
	/* A reply that has overtaken ours may be from before the change. */
	if (err < 0 || READ_ONCE(pvfs_node_of(inode)->attributes_tick) > call->header.unique)
		pvfs_expire(inode);
	if (err >= 0)
		err = take_reply(inode, call);
	pvfs_resume(inode, 0);
	return err;
}

/* Where the server cannot watch a link, another may take its place under the same node. */
static bool link_lasts(const struct inode *inode)
{
	return pvfs_has(inode, FUSE_CACHE_SYMLINKS) &&
	       (!pvfs_has(inode, FUSE_AUTO_INVAL_DATA) || READ_ONCE(pvfs_node_of(inode)->lasts));
}

static const char *get_link(struct dentry *dentry, struct inode *inode, struct delayed_call *done)
{
	if (!dentry)
		return ERR_PTR(-ECHILD);

	struct pvfs_call *call __free(pvfs_call) =
		pvfs_call_on(inode, FUSE_READLINK, 0, PATH_MAX - 1);
	int length = call ? pvfs_call_run(call) : -ENOMEM;
	char *target;

	if (length < 0)
		return ERR_PTR(length);
	target = kmemdup_nul(call->out, length, GFP_KERNEL);
	if (!target)
		return ERR_PTR(-ENOMEM);
	/* The VFS follows i_link from now on. Release: it reads that without a lock. */
	if (!link_lasts(inode) || cmpxchg_release(&inode->i_link, NULL, target))
		set_delayed_call(done, kfree_link, target);
	return target;
}

static const struct inode_operations symlink_inode_ops = {
	.get_link = get_link,
	.getattr = pvfs_getattr,
	.setattr = pvfs_setattr,
	.listxattr = pvfs_listxattr,
};

const struct inode_operations pvfs_file_inode_ops = {
	.permission = pvfs_permission,
	.getattr = pvfs_getattr,
	.setattr = pvfs_setattr,
	.listxattr = pvfs_listxattr,
	.get_inode_acl = pvfs_get_acl,
	.set_acl = pvfs_set_acl,
};

// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Reading directories. A handle keeps the last reply until its reader has taken all of it. */
#include "node.h"

/* With the call, it fills an allocation of 16 KiB. */
#define LISTING_SIZE (SZ_16K - 512)

/* Returns the entry at `*at` and steps over it, or returns NULL at the end or at a malformed one.
 */
static const struct fuse_dirent *next_entry(const struct pvfs_call *call, unsigned int *at)
{
	size_t lead = call->header.opcode == FUSE_READDIRPLUS ? sizeof(struct fuse_entry_out) : 0;
	const struct fuse_dirent *dirent = call->out + *at + lead;

	if (*at + lead + FUSE_NAME_OFFSET > call->result || !dirent->namelen ||
	    dirent->namelen > NAME_MAX || *at + lead + FUSE_DIRENT_SIZE(dirent) > call->result ||
	    memchr(dirent->name, '/', dirent->namelen))
		return NULL;
	*at += lead + FUSE_DIRENT_SIZE(dirent);
	return dirent;
}

/* Returns NULL if the server has counted no lookup. */
static const struct fuse_entry_out *entry_of(const struct fuse_dirent *dirent)
{
	const struct fuse_entry_out *entry =
		&container_of(dirent, struct fuse_direntplus, dirent)->entry_out;

	return entry->nodeid && !name_is_dot_dotdot(dirent->name, dirent->namelen) ? entry : NULL;
}

void pvfs_disown_listing(struct pvfs_call *call)
{
	const struct fuse_dirent *dirent;

	for (unsigned int at = 0; (dirent = next_entry(call, &at));) {
		if (entry_of(dirent))
			pvfs_forget(call->share, entry_of(dirent)->nodeid, 1);
	}
}

/* Saves the LOOKUP that is likely to follow. */
static void remember(struct dentry *parent, const struct fuse_dirent *dirent, u64 tick)
{
	const struct fuse_entry_out *entry = entry_of(dirent);
	struct qstr name = QSTR_INIT(dirent->name, dirent->namelen);
	DECLARE_WAIT_QUEUE_HEAD_ONSTACK(waiters);
	struct dentry *dentry;

	if (!entry)
		return;
	name.hash = full_name_hash(parent, name.name, name.len);
	dentry = begin_lookup(parent, &name, &waiters);
	if (IS_ERR(dentry)) {
		pvfs_forget(parent->d_sb->s_fs_info, entry->nodeid, 1);
		return;
	}

	if (d_in_lookup(dentry)) {
		struct dentry *alias = pvfs_splice_entry(dentry, entry, tick);

		d_lookup_done(dentry);
		drop_alias(alias);
	} else if (d_really_is_positive(dentry) &&
		   pvfs_inode_confirm(d_inode(dentry), entry, tick)) {
		pvfs_renew_name(dentry, entry, tick);
	} else {
		WRITE_ONCE(dentry->d_time, jiffies);
		pvfs_forget(parent->d_sb->s_fs_info, entry->nodeid, 1);
	}
	dput(dentry);
}

/* Attributes come with the first entries, and then for as long as someone stats them. */
static bool wants_attributes(struct inode *directory, loff_t position)
{
	struct pvfs_node *node = pvfs_node_of(directory);
	bool wanted = READ_ONCE(node->wants_attributes);

	WRITE_ONCE(node->wants_attributes, false);
	return pvfs_has(directory, FUSE_DO_READDIRPLUS) &&
	       (wanted || !position || !pvfs_has(directory, FUSE_READDIRPLUS_AUTO));
}

static int fetch_listing(struct file *file, loff_t position)
{
	struct pvfs_handle *handle = pvfs_handle_of(file);
	bool plus = wants_attributes(file_inode(file), position);
	struct pvfs_call *call __free(pvfs_call) =
		pvfs_call_on(file_inode(file), plus ? FUSE_READDIRPLUS : FUSE_READDIR,
			     sizeof(struct fuse_read_in), LISTING_SIZE);
	const struct fuse_dirent *dirent;
	unsigned int at = 0;
	int size;

	if (!call)
		return -ENOMEM;
	*(struct fuse_read_in *)call->in =
		(struct fuse_read_in){ handle->id, position, LISTING_SIZE };
	call->handle = handle;
	size = pvfs_call_run(call);
	if (size < 0)
		return size;
	while ((dirent = next_entry(call, &at))) {
		if (plus)
			remember(file->f_path.dentry, dirent, call->header.unique);
	}
	if (at != size)
		return -EIO;

	swap(handle->listing, call);
	handle->listed = 0;
	handle->position = position;
	return 0;
}

/* The VFS lets one reader at a time at an open directory. */
static int list(struct file *file, struct dir_context *context)
{
	struct pvfs_handle *handle = pvfs_handle_of(file);
	const struct fuse_dirent *dirent;

	if (!handle->listing || !context->pos || handle->position != context->pos ||
	    handle->listed == handle->listing->result) {
		int err = fetch_listing(file, context->pos);

		if (err)
			return err;
	}
	for (unsigned int at = handle->listed; (dirent = next_entry(handle->listing, &at));) {
		if (!dir_emit(context, dirent->name, dirent->namelen, dirent->ino,
			      dirent->type & S_DT_MASK))
			break;
		handle->listed = at;
		handle->position = context->pos = dirent->off;
	}
	return 0;
}

const struct file_operations pvfs_directory_ops = {
	.open = pvfs_open,
	.release = pvfs_release,
	.llseek = generic_file_llseek,
	.read = generic_read_dir,
	.iterate_shared = list,
	.fsync = pvfs_fsync,
	.setlease = NO_LEASES,
};

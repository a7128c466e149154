// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Finding, making, moving and removing names. */
#include <linux/fs_struct.h>
#include <linux/namei.h>

#include "node.h"

/* Tells the server that the caller is in the group of the directory. */
struct group_extension {
	struct fuse_ext_header header;
	u32 count, group;
};

/* `text` follows the name, and is a second name or a link's target. */
struct naming {
	u32 opcode;
	const void *in;
	size_t in_size, out_size;
	const char *text;
	bool creates;
};

static struct pvfs_call *named_call(struct inode *directory, const struct qstr *name,
				    const struct naming *naming)
{
	size_t text_size = naming->text ? strlen(naming->text) + 1 : 0;
	size_t text_at = naming->in_size + name->len + 1;
	struct group_extension group = { { sizeof(group), FUSE_EXT_GROUPS },
					 1,
					 i_gid_read(directory) };
	bool has_group = naming->creates && pvfs_has(directory, FUSE_CREATE_SUPP_GROUP) &&
			 !gid_eq(directory->i_gid, current_fsgid()) && in_group_p(directory->i_gid);
	struct pvfs_call *call = pvfs_call_on(directory, naming->opcode,
					      text_at + text_size + (has_group ? sizeof(group) : 0),
					      naming->out_size);

	if (!call)
		return NULL;
	memcpy(call->in, naming->in, naming->in_size);
	memcpy(call->in + naming->in_size, name->name, name->len);
	memcpy(call->in + text_at, naming->text, text_size);
	if (has_group) {
		memcpy(call->in + text_at + text_size, &group, sizeof(group));
		call->header.total_extlen = sizeof(group) / 8;
	}
	return call;
}

static const struct naming lookup_naming = { .opcode = FUSE_LOOKUP,
					     .out_size = sizeof(struct fuse_entry_out) };

struct dentry *pvfs_splice_entry(struct dentry *dentry, const struct fuse_entry_out *entry,
				 u64 tick)
{
	struct dentry *alias = d_splice_alias(pvfs_inode_get(dentry->d_sb, entry, tick), dentry);

	if (!IS_ERR(alias))
		pvfs_renew_name(alias ?: dentry, entry, tick);
	return alias;
}

static struct dentry *look_up(struct inode *directory, struct dentry *dentry, unsigned int flags)
{
	if (dentry->d_name.len > NAME_MAX)
		return ERR_PTR(-ENAMETOOLONG);

	struct pvfs_call *call __free(pvfs_call) =
		named_call(directory, &dentry->d_name, &lookup_naming);
	struct pvfs_node *node = pvfs_node_of(directory);
	int err = call ? pvfs_call_run(call) : -ENOMEM;

	if (err == -ENOENT)
		return d_splice_alias(NULL, dentry);
	if (err < 0)
		return ERR_PTR(err);
	if (((struct fuse_entry_out *)call->out)->nodeid) {
		WRITE_ONCE(node->single_lookups, READ_ONCE(node->single_lookups) + 1);
		return pvfs_splice_entry(dentry, call->out, call->header.unique);
	}
	pvfs_renew_name(dentry, call->out, call->header.unique);
	return d_splice_alias(NULL, dentry);
}

static int look_up_again(struct inode *directory, const struct qstr *name, struct dentry *dentry)
{
	struct pvfs_call *call __free(pvfs_call) = named_call(directory, name, &lookup_naming);
	int err = call ? pvfs_call_run(call) : -ENOMEM;

	/* Any other error says nothing of the name, and must not detach what is mounted on it. */
	if (err < 0)
		return err == -ENOENT || err == -ESTALE ? 0 : err;
	if (!pvfs_inode_confirm(d_inode(dentry), call->out, call->header.unique)) {
		pvfs_disown_reply(call);
		return 0;
	}
	pvfs_renew_name(dentry, call->out, call->header.unique);
	smp_mb(); /* a rename of ours may have expired it meanwhile, after noting that change */
	if (pvfs_has_versions(call->share) &&
	    call->header.unique <= READ_ONCE(pvfs_node_of(directory)->data_tick))
		pvfs_expire_name(dentry);
	return 1;
}

static int revalidate(REVALIDATE_PARAMETERS(struct dentry *dentry, unsigned int flags))
{
	struct name_snapshot snapshot;
	struct dentry *parent;
	int valid;

	if (pvfs_name_is_trusted(dentry, flags))
		return 1;
	if (flags & LOOKUP_RCU)
		return -ECHILD;
	if (d_really_is_negative(dentry))
		return 0;

	parent = dget_parent(dentry);
	take_dentry_name_snapshot(&snapshot, dentry);
	valid = look_up_again(d_inode(parent), &snapshot.name, dentry);
	release_dentry_name_snapshot(&snapshot);
	dput(parent);
	/* umount has to reach what is mounted below a dead share. */
	return valid == -ENOTCONN && d_is_dir(dentry) ? 1 : valid;
}

const struct dentry_operations pvfs_dentry_ops = {
	.d_revalidate = revalidate,
	.d_delete = pvfs_name_is_not_worth_keeping,
};

/* After a failure, the name may be other than we thought. */
static int change_name(struct inode *directory, struct dentry *dentry, struct pvfs_call *call)
{
	int err = call ? pvfs_call_run(call) : -ENOMEM;

	pvfs_note_change(directory);
	if (err < 0)
		pvfs_expire_name(dentry);
	return min(err, 0);
}

/* Returns as d_splice_alias() does. */
static struct dentry *instantiate(struct dentry *dentry, struct pvfs_call *call, umode_t type)
{
	const struct fuse_entry_out *entry = call->out;

	/* The host has put something else there already. */
	if ((entry->attr.mode ^ type) & S_IFMT) {
		pvfs_forget(call->share, entry->nodeid, 1);
		return ERR_PTR(-ESTALE);
	}
	if (!d_in_lookup(dentry))
		d_drop(dentry);
	return pvfs_splice_entry(dentry, entry, call->header.unique);
}

static struct dentry *make(struct inode *directory, struct dentry *dentry, umode_t type,
			   struct naming naming)
{
	naming.creates = naming.opcode != FUSE_LINK;
	naming.out_size = sizeof(struct fuse_entry_out);

	struct pvfs_call *call __free(pvfs_call) = named_call(directory, &dentry->d_name, &naming);
	int err = change_name(directory, dentry, call);

	return err ? ERR_PTR(err) : instantiate(dentry, call, type);
}

/* With ACLs, the VFS leaves the umask to us, and we to the server if it agrees. */
static umode_t masked(struct inode *directory, umode_t mode)
{
	return pvfs_has(directory, FUSE_DONT_MASK) ? mode : mode & ~current_umask();
}

static int make_node(struct mnt_idmap *idmap, struct inode *directory, struct dentry *dentry,
		     umode_t mode, dev_t device)
{
	struct fuse_mknod_in in = { masked(directory, mode), new_encode_dev(device),
				    current_umask() };

	return drop_alias(
		make(directory, dentry, mode, (struct naming){ FUSE_MKNOD, &in, sizeof(in) }));
}

static int make_file(CREATE_PARAMETERS(struct mnt_idmap *idmap, struct inode *directory,
				       struct dentry *dentry, umode_t mode))
{
	return make_node(idmap, directory, dentry, mode, 0);
}

static mkdir_result_t make_directory(struct mnt_idmap *idmap, struct inode *directory,
				     struct dentry *dentry, umode_t mode)
{
	struct fuse_mkdir_in in = { masked(directory, mode), current_umask() };
	struct naming naming = { FUSE_MKDIR, &in, sizeof(in) };

	return mkdir_result(make(directory, dentry, S_IFDIR, naming));
}

static int make_symlink(struct mnt_idmap *idmap, struct inode *directory, struct dentry *dentry,
			const char *target)
{
	return drop_alias(
		make(directory, dentry, S_IFLNK, (struct naming){ FUSE_SYMLINK, .text = target }));
}

static int make_link(struct dentry *old, struct inode *directory, struct dentry *dentry)
{
	struct fuse_link_in in = { pvfs_node_of(d_inode(old))->id };

	return drop_alias(make(directory, dentry, d_inode(old)->i_mode,
			       (struct naming){ FUSE_LINK, &in, sizeof(in) }));
}

static int instantiate_unnamed(struct file *file, struct pvfs_call *call)
{
	struct inode *inode =
		pvfs_inode_get(file->f_path.dentry->d_sb, call->out, call->header.unique);

	if (IS_ERR(inode))
		return PTR_ERR(inode);
	set_nlink(inode, 1); /* d_tmpfile() takes it away */
	d_tmpfile(file, inode);
	return 0;
}

/* CREATE or TMPFILE. */
static int create_and_open(struct inode *directory, struct dentry *dentry, struct file *file,
			   u32 opcode, u32 flags, umode_t mode)
{
	struct fuse_create_in in = { flags, masked(directory, mode), current_umask() };
	struct naming naming = { opcode, &in, sizeof(in),
				 sizeof(struct fuse_entry_out) + sizeof(struct fuse_open_out),
				 .creates = true };
	struct pvfs_handle *handle __free(pvfs_handle) =
		pvfs_handle_alloc(pvfs_share_of(directory), false);
	struct pvfs_call *call __free(pvfs_call) = named_call(directory, &dentry->d_name, &naming);
	int err = handle ? change_name(directory, dentry, call) : -ENOMEM;

	if (err)
		return err;

	const struct fuse_entry_out *entry = call->out;

	pvfs_handle_opened(handle, entry->nodeid, (const void *)(entry + 1));
	err = opcode == FUSE_CREATE ? drop_alias(instantiate(dentry, call, S_IFREG)) :
				      instantiate_unnamed(file, call);
	if (err)
		return err;
	/* It has no capabilities yet, so the first write need not ask. */
	inode_has_no_xattr(d_inode(dentry));
	file->private_data = handle;
	if (opcode == FUSE_CREATE)
		file->f_mode |= FMODE_CREATED;
	err = finish_open(file, dentry, NULL);
	/* Once the file's open() has succeeded, the handle is the file's. */
	if (file->f_mode & FMODE_OPENED)
		handle = NULL;
	return err;
}

/*
 * Creating comes first, to save a new file its LOOKUP. It is always exclusive: a file that was
 * there goes the usual way, where the VFS checks the caller's rights to it.
 */
static int open_name(struct inode *directory, struct dentry *dentry, struct file *file,
		     unsigned int flags, umode_t mode)
{
	struct dentry *alias;
	int err = 0;

	if (dentry->d_name.len > NAME_MAX)
		return -ENAMETOOLONG;
	if (flags & O_CREAT) {
		err = create_and_open(directory, dentry, file, FUSE_CREATE,
				      pvfs_open_flags(flags) | O_CREAT | O_EXCL, mode);
		if (!err || err == -EINTR || err == -ESTALE || d_really_is_positive(dentry) ||
		    (err == -EEXIST && (flags & O_EXCL)))
			return err;
	} else if (!d_in_lookup(dentry)) {
		return -ENOENT;
	}

	if (!d_in_lookup(dentry))
		d_drop(dentry);
	alias = look_up(directory, dentry, 0);
	if (IS_ERR(alias))
		return PTR_ERR(alias);
	if (err && !alias && d_really_is_negative(dentry))
		return err == -EEXIST ? -EAGAIN : err;
	return finish_no_open(file, alias);
}

/* The host may delete a file between the two calls. */
static int open_atomically(struct inode *directory, struct dentry *dentry, struct file *file,
			   unsigned int flags, umode_t mode)
{
	int err = -EAGAIN;

	for (int tries = 0; tries < 8 && err == -EAGAIN && d_really_is_negative(dentry); tries++)
		err = open_name(directory, dentry, file, flags, mode);
	return err;
}

static int make_unnamed(struct mnt_idmap *idmap, struct inode *directory, struct file *file,
			umode_t mode)
{
	int err = create_and_open(directory, file->f_path.dentry, file, FUSE_TMPFILE,
				  pvfs_open_flags(file->f_flags), mode);

	return err == -ENOSYS ? -EOPNOTSUPP : err;
}

static void lose_link(struct inode *inode)
{
	spin_lock(&inode->i_lock);
	pvfs_node_of(inode)->attributes_tick = atomic64_read(&pvfs_share_of(inode)->clock) + 1;
	set_nlink(inode, S_ISDIR(inode->i_mode) || !inode->i_nlink ? 0 : inode->i_nlink - 1);
	pvfs_note_change(inode);
	spin_unlock(&inode->i_lock);
}

static int remove_name(struct inode *directory, struct dentry *dentry)
{
	struct naming naming = { d_is_dir(dentry) ? FUSE_RMDIR : FUSE_UNLINK };
	struct pvfs_call *call __free(pvfs_call) = named_call(directory, &dentry->d_name, &naming);
	int err = change_name(directory, dentry, call);

	if (!err) {
		lose_link(d_inode(dentry));
		pvfs_expire_name(dentry);
	}
	return err;
}

static int move_name(struct mnt_idmap *idmap, struct inode *from, struct dentry *old,
		     struct inode *to, struct dentry *new, unsigned int flags)
{
	struct fuse_rename2_in in = { pvfs_node_of(to)->id, flags };
	struct naming naming = { flags ? FUSE_RENAME2 : FUSE_RENAME, &in,
				 flags ? sizeof(in) : sizeof(struct fuse_rename_in),
				 .text = new->d_name.name };
	struct pvfs_call *call __free(pvfs_call) = named_call(from, &old->d_name, &naming);
	int err;

	if (!call)
		return -ENOMEM;
	call->other_node = in.newdir;
	err = change_name(from, old, call);
	pvfs_note_change(to);
	if (err) {
		pvfs_expire_name(new);
		return err == -ENOSYS ? -EINVAL : err;
	}
	/* Their lifetimes came from the watches on their old places. */
	if (pvfs_has_versions(call->share)) {
		pvfs_expire_name(old);
		pvfs_expire_name(new);
	}
	pvfs_note_change(d_inode(old));
	if (flags & RENAME_EXCHANGE)
		pvfs_note_change(d_inode(new));
	else if (d_really_is_positive(new))
		lose_link(d_inode(new));
	return 0;
}

const struct inode_operations pvfs_directory_inode_ops = {
	.lookup = look_up,
	.atomic_open = open_atomically,
	.create = make_file,
	.mknod = make_node,
	.mkdir = make_directory,
	.symlink = make_symlink,
	.link = make_link,
	.tmpfile = make_unnamed,
	.unlink = remove_name,
	.rmdir = remove_name,
	.rename = move_name,
	.permission = pvfs_permission,
	.getattr = pvfs_getattr,
	.setattr = pvfs_setattr,
	.listxattr = pvfs_listxattr,
	.get_inode_acl = pvfs_get_acl,
	.set_acl = pvfs_set_acl,
};

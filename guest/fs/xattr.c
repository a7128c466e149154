// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Extended attributes, and the ACLs that travel as such. */
#include <linux/fs.h>
#include <linux/posix_acl_xattr.h>
#include <linux/xattr.h>

#include "node.h"

/* Callers often offer 64 KiB for a few bytes, and a call's buffer is contiguous. */
#define USUAL_SIZE 1024

static int run(struct pvfs_call *call)
{
	int result = READ_ONCE(call->share->lacks_xattrs) ? -ENOSYS : pvfs_call_run(call);

	if (result != -ENOSYS)
		return result;
	WRITE_ONCE(call->share->lacks_xattrs, true);
	return -EOPNOTSUPP;
}

/* Without a name it lists them. With a size of 0 it returns the size needed. */
static int fetch_exactly(struct inode *inode, const char *name, void *value, size_t size)
{
	size_t name_size = name ? strlen(name) + 1 : 0;
	struct pvfs_call *call __free(pvfs_call) =
		pvfs_call_on(inode, name ? FUSE_GETXATTR : FUSE_LISTXATTR,
			     sizeof(struct fuse_getxattr_in) + name_size,
			     size ?: sizeof(struct fuse_getxattr_out));

	if (!call)
		return -ENOMEM;

	struct fuse_getxattr_in *in = call->in;
	const struct fuse_getxattr_out *out = call->out;
	int length;

	in->size = size;
	memcpy(in + 1, name, name_size);
	length = run(call);
	if (length < 0)
		return length;
	if (!size)
		return length == sizeof(*out) ? min_t(u32, out->size, XATTR_SIZE_MAX) : -EIO;
	memcpy(value, call->out, length);
	return length;
}

static int fetch(struct inode *inode, const char *name, void *value, size_t size)
{
	int length = fetch_exactly(inode, name, value, min_t(size_t, size, USUAL_SIZE));

	if (length == -ERANGE && size > USUAL_SIZE)
		length = fetch_exactly(inode, name, value, min_t(size_t, size, XATTR_SIZE_MAX));
	return length;
}

/* Without a value it removes the attribute. */
static int store(struct inode *inode, const char *name, const void *value,
		 const struct fuse_setxattr_in *in)
{
	size_t name_at = !value				    ? 0 :
			 pvfs_has(inode, FUSE_SETXATTR_EXT) ? sizeof(*in) :
							      FUSE_COMPAT_SETXATTR_IN_SIZE;
	size_t value_at = name_at + strlen(name) + 1;
	struct pvfs_call *call __free(pvfs_call) = pvfs_call_on(
		inode, value ? FUSE_SETXATTR : FUSE_REMOVEXATTR, value_at + in->size, 0);
	int err;

	if (!call)
		return -ENOMEM;
	memcpy(call->in, in, name_at);
	memcpy(call->in + name_at, name, value_at - name_at);
	memcpy(call->in + value_at, value, in->size);
	err = run(call);
	pvfs_note_change(inode);
	return err;
}

/* `ls -l` asks this of every file, and few have any. */
static bool is_known_to_have_none(struct inode *inode)
{
	const struct pvfs_node *node = pvfs_node_of(inode);
	u64 tick = READ_ONCE(node->no_xattrs_tick);

	return tick > READ_ONCE(node->data_tick) &&
	       pvfs_stands(pvfs_share_of(inode), tick, &node->version->status);
}

ssize_t pvfs_listxattr(struct dentry *dentry, char *list, size_t size)
{
	struct inode *inode = d_inode(dentry);
	struct pvfs_node *node = pvfs_node_of(inode);
	u64 watched_since;
	int length;

	if (is_known_to_have_none(inode))
		return 0;
	spin_lock(&inode->i_lock);
	watched_since = node->lasts ? node->fetched_tick : 0;
	spin_unlock(&inode->i_lock);
	length = fetch(inode, NULL, list, size);
	if (!length)
		WRITE_ONCE(node->no_xattrs_tick, watched_since);
	return size && length > 0 && list[length - 1] ? -EIO : length;
}

static int get(const struct xattr_handler *handler, struct dentry *dentry, struct inode *inode,
	       const char *name, void *value, size_t size)
{
	if (str_has_prefix(name, XATTR_SECURITY_PREFIX) && is_known_to_have_none(inode))
		return -ENODATA;
	return fetch(inode, name, value, size);
}

static int set(const struct xattr_handler *handler, struct mnt_idmap *idmap, struct dentry *dentry,
	       struct inode *inode, const char *name, const void *value, size_t size, int flags)
{
	/* The VFS leaves these to us. On NFS, one of them is the file's ACL. */
	if (str_has_prefix(name, XATTR_SYSTEM_PREFIX) && !inode_owner_or_capable(idmap, inode))
		return -EPERM;
	return store(inode, name, value,
		     &(struct fuse_setxattr_in){ .size = size, .flags = flags });
}

static const struct xattr_handler any_name = { .prefix = "", .get = get, .set = set };
const struct xattr_handler *const pvfs_xattr_handlers[] = { &any_name, NULL };

struct posix_acl *pvfs_get_acl(struct inode *inode, int type, bool rcu)
{
	if (rcu)
		return ERR_PTR(-ECHILD);

	const char *name = posix_acl_xattr_name(type);
	int size = fetch(inode, name, NULL, 0);
	void *value __free(kvfree) = NULL;

	if (size > 0) {
		/* It may have grown since. */
		value = kvmalloc(size + USUAL_SIZE, GFP_KERNEL);
		size = value ? fetch(inode, name, value, size + USUAL_SIZE) : -ENOMEM;
	}
	if (!size || size == -ENODATA || size == -EOPNOTSUPP)
		return NULL;
	return size < 0 ? ERR_PTR(size) : posix_acl_from_xattr(&init_user_ns, value, size);
}

int pvfs_set_acl(struct mnt_idmap *idmap, struct dentry *dentry, struct posix_acl *acl, int type)
{
	struct inode *inode = d_inode(dentry);
	struct fuse_setxattr_in in = {};
	void *value __free(kvfree) = NULL;
	int err;

	if (acl) {
		size_t size;

		value = posix_acl_to_xattr(&init_user_ns, acl, &size, GFP_KERNEL);
		if (!value)
			return -ENOMEM;
		in.size = size;
	}
	if (!in_group_or_capable(idmap, inode, i_gid_into_vfsgid(idmap, inode)))
		in.setxattr_flags = FUSE_SETXATTR_ACL_KILL_SGID;
	err = store(inode, posix_acl_xattr_name(type), value, &in);
	/* The host derives the mode from it. */
	forget_all_cached_acls(inode);
	pvfs_expire(inode);
	return !acl && err == -ENODATA ? 0 : err;
}

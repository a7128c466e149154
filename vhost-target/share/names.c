/* SPDX-License-Identifier: BSD-3-Clause */
/* Finding, making, moving and removing names. Each call takes one directory and one name in it. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "identity.h"
#include "lifetimes.h"
#include "operations.h"
#include "privileged_files.h"

static int find_entry(struct entry_lifetime lifetime, struct node *parent, const char *name,
		      struct fuse_entry_out *entry)
{
	struct statx status;
	struct node *node;
	int rc = node_look_up(parent, name, &status, &node);

	if (rc)
		return rc;
	lifetimes_watch_entry(&lifetime, parent, name, node, &status);
	fill_entry(entry, parent, node, &status);
	lifetimes_extend_entry(&lifetime, entry);
	node_put(node);
	return 0;
}

int look_up_entry(struct node *parent, const char *name, struct fuse_entry_out *entry)
{
	return find_entry(lifetimes_begin_entry(parent), parent, name, entry);
}

int op_look_up(struct request *request)
{
	struct entry_lifetime lifetime = lifetimes_begin_entry(request->node);
	struct fuse_entry_out *entry = &request->out.entry;
	int rc = find_entry(lifetime, request->node, request->in.name, entry);

	if (rc == -ENOENT && lifetime.parent_is_watched &&
	    request->in.header.opcode == FUSE_LOOKUP) {
		*entry = (struct fuse_entry_out){ .entry_valid = PVFS_UNTIL_CHANGED };
		rc = 0;
	}
	return rc ?: (int)sizeof(*entry);
}

int op_read_link(struct request *request)
{
	return checked(readlinkat(request->node->fd, "", request->out.bytes, PATH_MAX - 1));
}

/* A directory's default ACL takes the umask's place. Our own umask is 0. */
mode_t mode_for_new(const struct node *parent, uint32_t mode, uint32_t umask)
{
	if (!(dispatch_negotiated() & FUSE_DONT_MASK) ||
	    getxattr(fd_path(parent->fd).text, "system.posix_acl_default", NULL, 0) > 0)
		return mode;
	return mode & ~(umask & ACCESSPERMS);
}

static int make(const struct node *parent, const struct message *in)
{
	switch (in->header.opcode) {
	case FUSE_SYMLINK:
		return symlinkat(in->text, parent->fd, in->name);
	case FUSE_MKDIR:
		return mkdirat(parent->fd, in->name,
			       mode_for_new(parent, in->mkdir.mode, in->mkdir.umask));
	default:
		return mknodat(parent->fd, in->name,
			       mode_for_new(parent, in->mknod.mode, in->mknod.umask),
			       in->mknod.rdev);
	}
}

int op_make(struct request *request)
{
	const struct message *in = &request->in;
	int rc = in->header.opcode == FUSE_MKNOD ?
			 privileged_check_new(in->mknod.mode, in->mknod.rdev) :
			 0;

	if (!rc)
		rc = identity_enter(in);
	if (rc)
		return rc;
	rc = checked(make(request->node, in));
	identity_leave();
	return rc ?: op_look_up(request);
}

int op_link(struct request *request)
{
	struct node *old;
	int rc = node_get(request->in.link.oldnodeid, &old);

	if (rc)
		return rc;
	rc = privileged_check_link(old);
	/* What is followed is the descriptor's link in /proc, and never a link in the share. */
	if (!rc)
		rc = checked(linkat(AT_FDCWD, fd_path(old->fd).text, request->node->fd,
				    request->in.name, AT_SYMLINK_FOLLOW));
	node_put(old);
	return rc ?: op_look_up(request);
}

int op_remove(struct request *request)
{
	int flags = request->in.header.opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0;

	node_note_removal(request->node, request->in.name);
	return checked(unlinkat(request->node->fd, request->in.name, flags));
}

int op_rename(struct request *request)
{
	const struct message *in = &request->in;
	struct node *to;
	int rc = node_get(in->rename.newdir, &to);

	if (rc)
		return rc;
	if (!(in->rename.flags & (RENAME_EXCHANGE | RENAME_NOREPLACE)))
		node_note_removal(to, in->new_name);
	rc = checked(
		renameat2(request->node->fd, in->name, to->fd, in->new_name, in->rename.flags));
	if (!rc)
		node_note_name(to, in->new_name);
	if (!rc && (in->rename.flags & RENAME_EXCHANGE))
		node_note_name(request->node, in->name);
	node_put(to);
	return rc;
}

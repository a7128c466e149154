/* SPDX-License-Identifier: BSD-3-Clause */
/* Extended attributes, and with them ACLs. */
#include <limits.h>
#include <string.h>
#include <sys/xattr.h>

#include "identity.h"
#include "operations.h"
#include "privileged_files.h"

/* These keep their names, since the host must act on them too. */
static bool is_acl(const char *name)
{
	return strncmp(name, "system.posix_acl_", 17) == 0;
}

static int host_name(const struct request *request, char name[XATTR_NAME_MAX + 1])
{
	static struct xattr_map unmapped;

	if (!options.xattr)
		return -ENOSYS;
	if (!is_acl(request->in.text))
		return xattr_to_host(&options.xattr_map, request->in.text, name);
	return options.posix_acl ? xattr_to_host(&unmapped, request->in.text, name) : -EOPNOTSUPP;
}

/* Asked with a size of 0, the guest wants to know the size. */
static int answer_sized(struct request *request, int size)
{
	if (size < 0 || request->in.getxattr.size)
		return size;
	request->out.xattr = (struct fuse_getxattr_out){ .size = (uint32_t)size };
	return sizeof(request->out.xattr);
}

int op_get_xattr(struct request *request)
{
	char name[XATTR_NAME_MAX + 1];
	int rc = host_name(request, name);

	if (rc)
		return rc == -EPERM ? -ENODATA : rc;
	return answer_sized(request,
			    checked(getxattr(fd_path(request->node->fd).text, name,
					     request->out.bytes, request->in.getxattr.size)));
}

static int clear_setgid(const struct node *node)
{
	struct statx status;
	int rc = node_status(node, &status);

	if (rc || !(status.stx_mode & S_ISGID))
		return rc;
	return checked(chmod(fd_path(node->fd).text, status.stx_mode & ALLPERMS & ~S_ISGID));
}

int op_set_xattr(struct request *request)
{
	const struct fuse_setxattr_in *in = &request->in.setxattr;
	char name[XATTR_NAME_MAX + 1];
	int rc = host_name(request, name) ?: identity_keep_setid(true);

	if (!rc)
		rc = privileged_prepare_xattr(request->node, name, true);
	if (!rc)
		rc = checked(setxattr(fd_path(request->node->fd).text, name, request->in.list,
				      in->size, (int)in->flags));
	if (!rc && (in->setxattr_flags & FUSE_SETXATTR_ACL_KILL_SGID) &&
	    strcmp(request->in.text, "system.posix_acl_access") == 0)
		rc = clear_setgid(request->node);
	return rc;
}

int op_remove_xattr(struct request *request)
{
	char name[XATTR_NAME_MAX + 1];
	int rc = host_name(request, name) ?: privileged_prepare_xattr(request->node, name, false);

	return rc ?: checked(removexattr(fd_path(request->node->fd).text, name));
}

int op_list_xattrs(struct request *request)
{
	char *names = request->scratch, *out = request->out.bytes;
	uint32_t room = request->in.getxattr.size;

	if (!options.xattr)
		return -ENOSYS;

	int length = checked(listxattr(fd_path(request->node->fd).text, names, SHARE_MAX_REPLY));

	if (length < 0)
		return length;
	for (const char *name = names; name < names + length; name += strlen(name) + 1) {
		const char *shown = is_acl(name) ? name : xattr_to_guest(&options.xattr_map, name);

		if (shown && (!is_acl(shown) || (options.posix_acl && shown == name)))
			out = stpcpy(out, shown) + 1;
	}
	length = (int)(out - request->out.bytes);
	return room && (uint32_t)length > room ? -ERANGE : answer_sized(request, length);
}

int drop_file_capabilities(const struct node *node)
{
	char name[XATTR_NAME_MAX + 1];

	if (!options.xattr_map.count || node->type != S_IFREG ||
	    xattr_to_host(&options.xattr_map, CAPABILITY_XATTR, name) ||
	    strcmp(name, CAPABILITY_XATTR) == 0)
		return 0;

	struct fd_path path = fd_path(node->fd);

	return getxattr(path.text, name, NULL, 0) < 0 || !removexattr(path.text, name) ||
			       errno == ENODATA ?
		       0 :
		       -errno;
}

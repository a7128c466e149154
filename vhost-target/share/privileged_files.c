/* SPDX-License-Identifier: BSD-3-Clause */
#include "privileged_files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "identity.h"
#include "operations.h"

#define SETID (S_ISUID | S_ISGID)

/* On a directory, setgid only chooses the group of new files. */
static bool is_setid(mode_t mode)
{
	return !S_ISDIR(mode) && (mode & SETID);
}

/* Character device 0:0 is overlayfs's whiteout, which any user may make and none can open. */
static bool is_device(mode_t mode, bool has_number)
{
	return S_ISBLK(mode) || (S_ISCHR(mode) && has_number);
}

int privileged_check_new(mode_t mode, uint32_t device)
{
	return !options.privileged_files && (is_setid(mode) || is_device(mode, device)) ? -EPERM :
											  0;
}

static int clear_capabilities(const struct node *node)
{
	struct fd_path path = fd_path(node->fd);

	/* We lack the right to remove the xattr, but a chown that changes nothing does it too. */
	if (getxattr(path.text, CAPABILITY_XATTR, NULL, 0) < 0)
		return 0;
	return checked(fchownat(node->fd, "", (uid_t)-1, (gid_t)-1, AT_EMPTY_PATH));
}

int privileged_prepare_access(const struct node *node)
{
	struct statx status;

	if (options.privileged_files)
		return 0;
	if (node->type == S_IFREG)
		return clear_capabilities(node);
	if (node->type != S_IFCHR && node->type != S_IFBLK)
		return 0;

	int rc = node_status(node, &status);

	if (rc)
		return rc;
	return is_device(node->type, status.stx_rdev_major || status.stx_rdev_minor) ? -EPERM : 0;
}

int privileged_prepare_mode(const struct node *node, mode_t mode)
{
	struct statx status;

	if (options.privileged_files || !is_setid(node->type | mode))
		return privileged_prepare_access(node);

	int rc = node_status(node, &status);

	if (rc)
		return rc;
	/* A chmod could put back the bit that a write on another thread has just cleared. */
	return (status.stx_mode & ALLPERMS) == mode ? 1 : -EPERM;
}

static int clear_setid(const struct node *node)
{
	struct statx status;
	int rc = node_status(node, &status);

	if (rc || !is_setid(status.stx_mode))
		return rc;
	return checked(chmod(fd_path(node->fd).text, status.stx_mode & ALLPERMS & ~SETID));
}

int privileged_prepare_xattr(const struct node *node, const char *name, bool sets)
{
	if (options.privileged_files)
		return 0;
	if (sets && strcmp(name, CAPABILITY_XATTR) == 0)
		return -EPERM;
	/* POSIX and NFSv4 ACLs are both in this namespace. */
	if (strncmp(name, "system.", strlen("system.")) != 0)
		return 0;

	int rc = privileged_prepare_access(node);

	return rc ? rc : clear_setid(node);
}

int privileged_check_mapping(const struct statx *status)
{
	return !options.privileged_files && is_setid(status->stx_mode) ? -EPERM : 0;
}

int privileged_check_link(const struct node *node)
{
	struct statx status;

	if (options.privileged_files)
		return 0;

	int rc = node_status(node, &status);

	if (rc)
		return rc;
	if (node->type == S_IFREG &&
	    getxattr(fd_path(node->fd).text, CAPABILITY_XATTR, NULL, 0) >= 0)
		return -EPERM;
	return privileged_check_new(status.stx_mode, status.stx_rdev_major | status.stx_rdev_minor);
}

void privileged_forget_mode(struct node *node)
{
	node->lacks_setid = false;
}

int privileged_prepare_write(struct node *node, bool keep)
{
	int rc = identity_keep_setid(keep && options.privileged_files);

	/* A local file system now clears the bits at each write. NFS leaves that to its server. */
	if (!rc && !options.privileged_files && !node->lacks_setid) {
		rc = clear_setid(node);
		/* A server without privileges may write to another's file, but not change its mode.
		 */
		rc = rc == -EPERM ? 0 : rc;
		node->lacks_setid = rc == 0;
	}
	return rc ? rc : drop_file_capabilities(node);
}

/* SPDX-License-Identifier: BSD-3-Clause */
/* What stat() and statfs() tell of a file, and changing that. */
#include <fcntl.h>
#include <sys/param.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "identity.h"
#include "lifetimes.h"
#include "mounts.h"
#include "operations.h"
#include "privileged_files.h"

#define TIMES (FATTR_ATIME | FATTR_MTIME)

/* A guest that sees one device would take equal numbers on two of ours for hard links. */
uint64_t guest_inode_number(const struct node *node, uint64_t inode)
{
	uint64_t device = node->key.device;

	if (device == nodes_root()->key.device || (dispatch_negotiated() & FUSE_SUBMOUNTS))
		return inode;
	return inode ^ ((device * UINT64_C(0x9e3779b97f4a7c15) >> 42 | 1) << 41);
}

static struct fuse_attr to_guest(const struct node *node, const struct statx *status)
{
	return (struct fuse_attr){
		.ino = guest_inode_number(node, status->stx_ino),
		.size = status->stx_size,
		.blocks = status->stx_blocks,
		.atime = (uint64_t)status->stx_atime.tv_sec,
		.mtime = (uint64_t)status->stx_mtime.tv_sec,
		.ctime = (uint64_t)status->stx_ctime.tv_sec,
		.atimensec = status->stx_atime.tv_nsec,
		.mtimensec = status->stx_mtime.tv_nsec,
		.ctimensec = status->stx_ctime.tv_nsec,
		.mode = status->stx_mode,
		.nlink = status->stx_nlink,
		.uid = id_to_guest(&options.uids, status->stx_uid),
		.gid = id_to_guest(&options.gids, status->stx_gid),
		.rdev = (uint32_t)makedev(status->stx_rdev_major, status->stx_rdev_minor),
		.blksize = status->stx_blksize,
		.flags = suits_dax(node, status) ? FUSE_ATTR_DAX : 0,
	};
}

void fill_entry(struct fuse_entry_out *entry, const struct node *parent, struct node *node,
		const struct statx *status)
{
	*entry = (struct fuse_entry_out){ .nodeid = node->id,
					  .entry_valid = guest_cache_lifetime_s(),
					  .attr_valid = guest_cache_note_attributes(node, status),
					  .attr = to_guest(node, status) };

	bool other_mount = node->key.mount != parent->key.mount;

	if ((dispatch_negotiated() & FUSE_SUBMOUNTS) && node->type == S_IFDIR) {
		if (other_mount || node->key.device != parent->key.device)
			entry->attr.flags = FUSE_ATTR_SUBMOUNT;
	} else if (other_mount) {
		mounts_note(node);
	}
}

int op_get_attributes(struct request *request)
{
	const struct message *in = &request->in;
	struct fuse_attr_out *out = &request->out.attr;
	bool lasts = lifetimes_prepare(request->node);
	struct statx status;
	int rc = node_status(request->node, &status);

	if (rc)
		return rc;
	*out = (struct fuse_attr_out){ .attr = to_guest(request->node, &status) };
	/* Linux names an open file here for read() and lseek(), and not for fstat(). */
	if (in->header.opcode == FUSE_GETATTR && (in->getattr.getattr_flags & FUSE_GETATTR_FH))
		guest_cache_answer_reader(request->node, &status, out);
	else
		out->attr_valid = guest_cache_note_attributes(request->node, &status);
	if (lasts)
		lifetimes_extend_attributes(request->node, &status, out);
	return sizeof(*out);
}

static struct fuse_sx_time to_time(struct statx_timestamp time)
{
	return (struct fuse_sx_time){ .tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec };
}

int op_statx(struct request *request)
{
	struct statx status;
	int rc = node_status(request->node, &status);

	if (rc)
		return rc;

	struct fuse_attr attr = to_guest(request->node, &status);
	struct fuse_statx stat = {
		.mask = status.stx_mask & (STATX_BASIC_STATS | STATX_BTIME),
		.blksize = attr.blksize,
		.nlink = attr.nlink,
		.uid = attr.uid,
		.gid = attr.gid,
		.mode = status.stx_mode,
		.ino = attr.ino,
		.size = attr.size,
		.blocks = attr.blocks,
		.atime = to_time(status.stx_atime),
		.btime = to_time(status.stx_btime),
		.ctime = to_time(status.stx_ctime),
		.mtime = to_time(status.stx_mtime),
		.rdev_major = status.stx_rdev_major,
		.rdev_minor = status.stx_rdev_minor,
	};

	request->out.statx = (struct fuse_statx_out){
		.attr_valid = guest_cache_note_attributes(request->node, &status), .stat = stat
	};
	return sizeof(request->out.statx);
}

static int set_owner(const struct node *node, const struct fuse_setattr_in *in)
{
	uint32_t uid = UINT32_MAX, gid = UINT32_MAX;

	if (((in->valid & FATTR_UID) && !id_to_host(&options.uids, in->uid, &uid)) ||
	    ((in->valid & FATTR_GID) && !id_to_host(&options.gids, in->gid, &gid)))
		return -EPERM;

	int rc = privileged_prepare_access(node) ?: drop_file_capabilities(node);

	return rc ?: checked(fchownat(node->fd, "", uid, gid, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW));
}

static int set_mode(const struct node *node, mode_t mode)
{
	if (node->type == S_IFLNK)
		return -EOPNOTSUPP;

	int rc = privileged_prepare_mode(node, mode);

	return rc ? MIN(rc, 0) : checked(chmod(fd_path(node->fd).text, mode));
}

static int set_size(struct node *node, const struct fuse_setattr_in *in)
{
	struct handle *handle = in->valid & FATTR_FH ? handle_get(in->fh) : NULL;

	privileged_forget_mode(node);

	int rc = privileged_prepare_write(node, !(in->valid & FATTR_KILL_SUIDGID));

	/* Without privileges, only the handle can write to a file that was made read-only. */
	if (!rc && handle && handle->node == node && (handle->flags & O_ACCMODE) != O_RDONLY)
		rc = checked(ftruncate(handle->fd, (off_t)in->size));
	else if (!rc)
		rc = checked(truncate(fd_path(node->fd).text, (off_t)in->size));
	if (handle)
		handle_put(handle);
	return rc;
}

static struct timespec to_host_time(bool given, bool now, uint64_t seconds, uint32_t nanoseconds)
{
	return (struct timespec){ (time_t)seconds, !given ? UTIME_OMIT :
						   now	  ? UTIME_NOW :
							    nanoseconds };
}

static int set_times(const struct node *node, const struct fuse_setattr_in *in)
{
	const struct timespec times[] = {
		to_host_time(in->valid & FATTR_ATIME, in->valid & FATTR_ATIME_NOW, in->atime,
			     in->atimensec),
		to_host_time(in->valid & FATTR_MTIME, in->valid & FATTR_MTIME_NOW, in->mtime,
			     in->mtimensec),
	};

	return checked(utimensat(AT_FDCWD, fd_path(node->fd).text, times, 0));
}

int op_set_attributes(struct request *request)
{
	const struct fuse_setattr_in *in = &request->in.setattr;
	struct node *node = request->node;
	/*
	 * Linux asks for no change at all for chown(-1, -1), and before an unprivileged user writes
	 * to a setuid file. Both must clear the bit, and so does a chown on the host.
	 */
	bool is_empty = !(in->valid & (FATTR_MODE | FATTR_UID | FATTR_GID | FATTR_SIZE | TIMES));
	int rc = identity_keep_setid(true);

	if (!rc && (is_empty || (in->valid & (FATTR_UID | FATTR_GID))))
		rc = set_owner(node, in);
	if (!rc && (in->valid & FATTR_MODE))
		rc = set_mode(node, in->mode & ALLPERMS);
	if (!rc && (in->valid & FATTR_SIZE))
		rc = set_size(node, in);
	if (!rc && (in->valid & TIMES))
		rc = set_times(node, in);
	/* The guest takes the reply's attributes in every case, so none from before stay in force.
	 */
	if (!rc)
		guest_cache_note_write(node);
	return rc ?: op_get_attributes(request);
}

int op_statfs(struct request *request)
{
	struct statfs host;

	if (fstatfs(request->node->fd, &host))
		return -errno;
	request->out.statfs.st = (struct fuse_kstatfs){
		.blocks = host.f_blocks,
		.bfree = host.f_bfree,
		.bavail = host.f_bavail,
		.files = host.f_files,
		.ffree = host.f_ffree,
		.bsize = (uint32_t)host.f_bsize,
		.namelen = (uint32_t)host.f_namelen,
		.frsize = (uint32_t)host.f_frsize,
	};
	return sizeof(request->out.statfs);
}

/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing. Only regular files and directories are ever opened on the host. */
#include <fcntl.h>
#include <unistd.h>

#include "identity.h"
#include "lifetimes.h"
#include "locks.h"
#include "operations.h"
#include "privileged_files.h"

/* O_APPEND and O_SYNC are left to each write: the guest writes mapped pages by any handle. */
static int host_flags(uint32_t guests)
{
	int flags = (int)(guests & (O_ACCMODE | O_TRUNC));

	/* The guest reads the rest of a page that it writes a part of. */
	if ((flags & O_ACCMODE) == O_WRONLY && (dispatch_negotiated() & FUSE_WRITEBACK_CACHE))
		flags ^= O_WRONLY | O_RDWR;
	if (options.allow_direct_io)
		flags |= (int)(guests & O_DIRECT);
	if (options.preserve_noatime)
		flags |= (int)(guests & O_NOATIME);
	return flags | O_CLOEXEC;
}

static int answer_open(struct node *node, int fd, int flags, uint32_t task,
		       struct fuse_open_out *out)
{
	*out = (struct fuse_open_out){ .open_flags = FOPEN_PARALLEL_DIRECT_WRITES };
	if (node->type == S_IFDIR)
		out->open_flags =
			options.cache >= CACHE_METADATA ? FOPEN_CACHE_DIR | FOPEN_KEEP_CACHE : 0;
	else if (!caches_data())
		out->open_flags |= FOPEN_DIRECT_IO;
	else if (options.cache == CACHE_ALWAYS)
		out->open_flags |= FOPEN_KEEP_CACHE;
	return handle_add(node, fd, flags, task, (uint64_t *)&out->fh);
}

static int open_file(struct node *node, uint32_t guests, uint32_t open_flags, uint32_t task,
		     struct fuse_open_out *out)
{
	struct fd_path path = fd_path(node->fd);
	int flags = host_flags(guests), rc = 0;

	if (node->type != S_IFREG)
		return node->type == S_IFDIR ? -EISDIR : node->type == S_IFLNK ? -ELOOP : -EPERM;
	if (options.read_only && (flags & (O_ACCMODE | O_TRUNC)))
		return -EROFS;
	privileged_forget_mode(node);
	if (flags & O_TRUNC)
		rc = privileged_prepare_write(node, !(open_flags & FUSE_OPEN_KILL_SUIDGID));
	if (rc)
		return rc;

	int fd = open(path.text, flags);

	/* An append-only file opens in no other way. Writing back would append whole pages. */
	if (fd < 0 && errno == EPERM && (guests & O_APPEND) &&
	    !(dispatch_negotiated() & FUSE_WRITEBACK_CACHE))
		fd = open(path.text, flags |= O_APPEND);
	if (fd < 0)
		return -errno;
	if (flags & O_TRUNC)
		guest_cache_note_write(node);
	return answer_open(node, fd, flags, task, out);
}

static int open_directory(struct node *node, struct fuse_open_out *out)
{
	if (node->type != S_IFDIR)
		return -ENOTDIR;

	int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
	/* Not "." in it, which a server without privileges could open only if it may search it. */
	int fd = open(fd_path(node->fd).text, flags);

	return fd < 0 ? -errno : answer_open(node, fd, flags, 0, out);
}

int op_open(struct request *request)
{
	const struct fuse_open_in *in = &request->in.open;
	/* First, since a file that we open for writing has a writer. */
	bool keeps_cache = lifetimes_prepare_open(request->node);
	int rc = request->in.header.opcode == FUSE_OPENDIR ?
			 open_directory(request->node, &request->out.open) :
			 open_file(request->node, in->flags, in->open_flags, request->in.header.pid,
				   &request->out.open);

	if (!rc && keeps_cache)
		request->out.open.open_flags |= FOPEN_KEEP_CACHE;
	return rc ?: (int)sizeof(request->out.open);
}

static int create_file(const struct request *request, int flags)
{
	const struct message *in = &request->in;
	mode_t mode = mode_for_new(request->node, in->create.mode, in->create.umask) & ALLPERMS;
	int rc = privileged_check_new(S_IFREG | mode, 0) ?: identity_enter(in);

	if (rc)
		return rc;
	/* O_EXCL follows no link, and opens nothing that was there. */
	if (in->name)
		rc = checked(openat(request->node->fd, in->name, flags | O_CREAT | O_EXCL, mode));
	else
		rc = checked(openat(request->node->fd, ".", (flags & ~O_TRUNC) | O_TMPFILE, mode));
	identity_leave();
	return rc;
}

/*
 * Someone else has made the file since the guest looked, so the guest has not checked its user's
 * rights to it. ESTALE makes it look again.
 */
static int open_existing(struct request *request, struct node *node, struct statx *status)
{
	const struct message *in = &request->in;

	if (node->type != S_IFREG ||
	    (in->header.uid && in->header.uid != id_to_guest(&options.uids, status->stx_uid)))
		return -ESTALE;

	int rc = open_file(node, in->create.flags, in->create.open_flags, in->header.pid,
			   &request->out.created);

	if (!rc && (in->create.flags & O_TRUNC))
		node_status(node, status);
	return rc;
}

int op_create(struct request *request)
{
	const struct message *in = &request->in;
	struct entry_lifetime lifetime = lifetimes_begin_entry(request->node);
	int flags = host_flags(in->create.flags), fd = create_file(request, flags), rc = fd;
	struct node *node = NULL;
	struct statx status;

	if (fd >= 0) {
		rc = checked(open(fd_path(fd).text, O_PATH | O_CLOEXEC));
		if (rc >= 0)
			rc = node_adopt(request->node, in->name, rc, &status, &node);
		if (rc)
			close(fd);
	} else if (fd == -EEXIST && in->name && !(in->create.flags & O_EXCL)) {
		rc = node_look_up(request->node, in->name, &status, &node);
		rc = rc == -ENOENT ? -ESTALE : rc;
	}
	if (rc)
		return rc;

	rc = fd >= 0 ? answer_open(node, fd, flags, in->header.pid, &request->out.created) :
		       open_existing(request, node, &status);
	if (rc) {
		node_forget(node->id, 1);
	} else {
		lifetime.is_being_written = (flags & O_ACCMODE) != O_RDONLY;
		lifetimes_watch_entry(&lifetime, request->node, in->name, node, &status);
		fill_entry(&request->out.entry, request->node, node, &status);
		lifetimes_extend_entry(&lifetime, &request->out.entry);
	}
	node_put(node);
	return rc ?: (int)(sizeof(request->out.entry) + sizeof(request->out.created));
}

int op_flush(struct request *request)
{
	struct handle *handle = request->handle;

	locks_note_close(handle, request->in.flush.lock_owner, request->in.header.pid);
	if ((handle->flags & O_ACCMODE) == O_RDONLY)
		return 0;

	/* NFS reports errors in writing when any descriptor is closed. */
	int copy = dup(handle->fd);

	return checked(copy < 0 ? copy : close(copy));
}

int op_release(struct request *request)
{
	handle_close(request->in.fh);
	return 0;
}

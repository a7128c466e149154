/* SPDX-License-Identifier: BSD-3-Clause */
/* A file's contents. The kernel moves them straight between it and the guest's memory. */
#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#include "mounts.h"
#include "operations.h"
#include "privileged_files.h"

/* A VM cannot be paused during a request, and a caller goes on after a short copy. */
#define MOST_COPIED (64U << 20)

/* To the guest, a short read is the file's end, so this goes on until it finds that. */
static int move_all(const struct transfer *transfer, struct iovec *data, unsigned int count)
{
	uint32_t done = 0;

	for (;;) {
		ssize_t moved = (transfer->kind == TRANSFER_READ ? preadv2 : pwritev2)(
			transfer->handle->fd, data, (int)count, (off_t)(transfer->offset + done),
			transfer->flags);

		if (moved < 0)
			return done && transfer->kind == TRANSFER_WRITE && !transfer->all_or_none ?
				       (int)done :
				       -errno;
		done += (uint32_t)moved;
		if (!moved || done == transfer->size || (transfer->handle->flags & O_DIRECT))
			return (int)done;
		count = slice_buffers(data, count, (size_t)moved, SIZE_MAX, data);
	}
}

int transfer_now(const struct transfer *transfer, struct iovec *data, unsigned int count)
{
	if (transfer->kind != TRANSFER_SYNC)
		return move_all(transfer, data, count);
	return checked((transfer->flags == RWF_DSYNC ? fdatasync : fsync)(transfer->handle->fd));
}

static int judge(const struct transfer *transfer, int result)
{
	return transfer->all_or_none && result >= 0 && (uint32_t)result < transfer->size ? -ENOSPC :
											   result;
}

int transfer_finish(const struct transfer *transfer, int result)
{
	if (transfer->kind == TRANSFER_WRITE && !transfer->all_or_none)
		guest_cache_note_write(transfer->handle->node);
	handle_put(transfer->handle);
	return judge(transfer, result);
}

/* The guest moves its cached pages by any handle, and a program may turn O_DIRECT off. */
static int move_through_cache(struct request *request)
{
	const struct handle *direct = request->handle;
	struct handle cached = { .flags = direct->flags & (O_ACCMODE | O_APPEND) };
	struct transfer transfer = request->transfer;

	cached.fd = open(fd_path(direct->fd).text, cached.flags | O_CLOEXEC);
	if (cached.fd < 0)
		return -errno;
	transfer.handle = &cached;

	int rc = judge(&transfer, move_all(&transfer, request->in.data, request->in.data_count));

	return close(cached.fd) && rc >= 0 ? -errno : rc;
}

int op_read(struct request *request)
{
	struct message *in = &request->in;
	struct handle *handle = request->handle;
	struct transfer *transfer = &request->transfer;

	*transfer = (struct transfer){ TRANSFER_READ, handle, in->read.offset,
				       in->read.size, 0,      false };
	if (handle->flags & O_DIRECT)
		return in->read.flags & O_DIRECT ? MUST_TRANSFER : move_through_cache(request);

	if (!handle->lacks_nowait) {
		struct transfer cached = *transfer;
		struct iovec *copy = (struct iovec *)request->scratch;

		cached.flags = RWF_NOWAIT;

		int rc = move_all(&cached, copy,
				  slice_buffers(in->data, in->data_count, 0, SIZE_MAX, copy));

		if (rc != -EOPNOTSUPP)
			return rc == -EAGAIN ? MUST_TRANSFER : rc;
		handle->lacks_nowait = true;
	}
	return move_all(transfer, in->data, in->data_count);
}

static int write_flags(const struct fuse_write_in *in)
{
	int flags = (in->flags & O_SYNC) == O_SYNC ? RWF_SYNC : in->flags & O_DSYNC ? RWF_DSYNC : 0;

	/*
	 * Others may have appended. But a guest that caches writes has chosen the place, and the
	 * pieces of a long direct write come in no order.
	 */
	if ((in->flags & (O_APPEND | O_DIRECT)) == O_APPEND &&
	    !(in->write_flags & FUSE_WRITE_CACHE) &&
	    !(dispatch_negotiated() & FUSE_WRITEBACK_CACHE))
		flags |= RWF_APPEND;
	return flags;
}

static int start_write(struct request *request)
{
	struct message *in = &request->in;
	struct transfer *transfer = &request->transfer;
	int rc = privileged_prepare_write(request->handle->node,
					  !(in->write.write_flags & FUSE_WRITE_KILL_SUIDGID));

	if (rc)
		return rc;
	*transfer = (struct transfer){
		TRANSFER_WRITE, request->handle,	 in->write.offset,
		in->write.size, write_flags(&in->write), in->write.write_flags & FUSE_WRITE_CACHE
	};
	if (transfer->all_or_none && (request->handle->flags & O_APPEND))
		return -EPERM;
	if ((request->handle->flags & O_DIRECT) &&
	    (transfer->all_or_none || !(in->write.flags & O_DIRECT)))
		return move_through_cache(request);
	if ((transfer->flags & (RWF_SYNC | RWF_DSYNC)) || (request->handle->flags & O_DIRECT))
		return MUST_TRANSFER;
	return judge(transfer, move_all(transfer, in->data, in->data_count));
}

int op_write(struct request *request)
{
	/* Writing back a page of a mapping leaves the guest's cached size in force. */
	if (request->in.write.write_flags & FUSE_WRITE_CACHE)
		return start_write(request);
	/* Other threads may check or give out the attributes while the write is under way. */
	guest_cache_note_write(request->handle->node);

	int rc = start_write(request);

	guest_cache_note_write(request->handle->node);
	return rc;
}

int op_fsync(struct request *request)
{
	bool data_only = request->in.fsync.fsync_flags & FUSE_FSYNC_FDATASYNC;

	request->transfer = (struct transfer){ .kind = TRANSFER_SYNC,
					       .handle = request->handle,
					       .flags = data_only ? RWF_DSYNC : RWF_SYNC };
	return MUST_TRANSFER;
}

int op_syncfs(struct request *request)
{
	return mounts_sync(request->node);
}

/* For this and the next, the guest has cleared the setuid bit beforehand if that was due. */
int op_fallocate(struct request *request)
{
	const struct fuse_fallocate_in *in = &request->in.fallocate;
	const struct handle *handle = request->handle;
	int rc = privileged_prepare_write(handle->node, true);

	if (!rc)
		rc = checked(
			fallocate(handle->fd, (int)in->mode, (off_t)in->offset, (off_t)in->length));
	if (!rc)
		guest_cache_note_write(handle->node);
	return rc;
}

int op_copy_range(struct request *request)
{
	const struct fuse_copy_file_range_in *in = &request->in.copy;
	struct handle *to = handle_get(in->fh_out);
	off_t from_offset = (off_t)in->off_in, to_offset = (off_t)in->off_out;

	if (!to)
		return -EBADF;

	int rc = privileged_prepare_write(to->node, true) ?:
			 checked(copy_file_range(request->handle->fd, &from_offset, to->fd,
						 &to_offset, MIN(in->len, MOST_COPIED), 0));

	if (rc > 0)
		guest_cache_note_write(to->node);
	handle_put(to);
	if (rc < 0)
		return rc;
	request->out.write = (struct fuse_write_out){ .size = (uint32_t)rc };
	return sizeof(request->out.write);
}

int op_lseek(struct request *request)
{
	const struct fuse_lseek_in *in = &request->in.lseek;

	if (request->handle->node->type != S_IFREG)
		return -EINVAL;

	off_t offset = lseek(request->handle->fd, (off_t)in->offset, (int)in->whence);

	if (offset < 0)
		return -errno;
	request->out.lseek.offset = (uint64_t)offset;
	return sizeof(request->out.lseek);
}

// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Open files, but for reading and writing them. */
#include <linux/compat.h>
#include <linux/falloc.h>
#include <linux/filelock.h>
#include <linux/splice.h>

#include "node.h"

u32 pvfs_open_flags(unsigned int flags)
{
	return flags & (O_ACCMODE | O_APPEND | O_SYNC | O_DIRECT | O_NOATIME | O_LARGEFILE);
}

struct pvfs_handle *pvfs_open_handle(struct inode *inode, unsigned int flags)
{
	struct pvfs_share *share = pvfs_share_of(inode);
	bool is_directory = S_ISDIR(inode->i_mode);
	struct pvfs_handle *handle __free(pvfs_handle) = pvfs_handle_alloc(share, is_directory);
	struct pvfs_call *call __free(pvfs_call) = pvfs_call_alloc(
		share, is_directory ? FUSE_OPENDIR : FUSE_OPEN, pvfs_node_of(inode)->id,
		sizeof(struct fuse_open_in), sizeof(struct fuse_open_out), 0, GFP_NOFS);
	int err;

	if (!handle || !call)
		return ERR_PTR(-ENOMEM);
	((struct fuse_open_in *)call->in)->flags = pvfs_open_flags(flags);
	err = pvfs_call_run(call);
	if (err < 0)
		return ERR_PTR(err);
	pvfs_handle_opened(handle, call->header.nodeid, call->out);
	handle->tick = call->header.unique;
	return_ptr(handle);
}

/* Uses the handle in `private_data`, if there is one. */
static int open_file(struct inode *inode, struct file *file)
{
	struct pvfs_handle *handle = file->private_data ?: pvfs_open_handle(inode, file->f_flags);

	if (IS_ERR(handle))
		return PTR_ERR(handle);
	file->private_data = handle;
	file->f_mode |= FMODE_CAN_ODIRECT | FMODE_NOWAIT;
	if (file->f_mode & FMODE_WRITE) {
		struct list_head *writers = &pvfs_node_of(inode)->writers;

		spin_lock(&inode->i_lock);
		/* By one with O_DIRECT, virtiofsd may refuse a file's last, partial page. */
		list_add(&handle->link, file->f_flags & O_DIRECT ? writers->prev : writers);
		spin_unlock(&inode->i_lock);
	}
	if (!(handle->flags & FOPEN_KEEP_CACHE))
		pvfs_drop_pages(inode, 0, LLONG_MAX);
	else
		pvfs_finish_invalidation(inode);
	return 0;
}

static int flush(struct file *file, fl_owner_t owner)
{
	struct inode *inode = file_inode(file);
	int err = 0;

	/* Closing any descriptor ends the owner's locks, and the next holder must see its writes.
	 */
	if (file->f_mode & FMODE_WRITE)
		err = pvfs_write_back(inode, 0, LLONG_MAX) ?:
			      filemap_check_wb_err(file->f_mapping, file->f_wb_err);
	else if (READ_ONCE(pvfs_node_of(inode)->was_locked))
		pvfs_write_back(inode, 0, LLONG_MAX);
	if (READ_ONCE(pvfs_handle_of(file)->written) ||
	    READ_ONCE(pvfs_node_of(inode)->was_locked)) {
		int flush_err = pvfs_flush_owner(file, owner);

		err = err ?: flush_err;
	}
	return err;
}

static int release_file(struct inode *inode, struct file *file)
{
	struct pvfs_handle *handle = pvfs_handle_of(file);

	/* A mapping may have outlived the last descriptor. */
	if (file->f_mode & FMODE_WRITE) {
		pvfs_write_back(inode, 0, LLONG_MAX);
		spin_lock(&inode->i_lock);
		list_del_init(&handle->link);
		spin_unlock(&inode->i_lock);
	}
	/* The file owns its OFD locks, and another may have its address before RELEASE is sent. */
	if (handle->locked)
		pvfs_flush_owner(file, file);
	if ((handle->flags & FOPEN_DIRECT_IO) && inode->i_mapping->nrpages &&
	    !mapping_mapped(inode->i_mapping))
		invalidate_mapping_pages(inode->i_mapping, 0, ULONG_MAX);
	pvfs_handle_put(handle);
	return 0;
}

int pvfs_sync_handle(struct inode *inode, const struct pvfs_handle *handle, int datasync)
{
	struct fuse_fsync_in in = { handle->id, datasync ? FUSE_FSYNC_FDATASYNC : 0 };
	int err = pvfs_ask(inode, S_ISDIR(inode->i_mode) ? FUSE_FSYNCDIR : FUSE_FSYNC, &in,
			   sizeof(in), NULL, 0);

	return err == -ENOSYS ? 0 : err;
}

static int sync_file(struct file *file, loff_t start, loff_t end, int datasync)
{
	struct inode *inode = file_inode(file);
	int err = pvfs_write_back(inode, start, end) ?: file_check_and_advance_wb_err(file);

	return err ?: pvfs_sync_handle(inode, pvfs_handle_of(file), datasync);
}

static loff_t seek(struct file *file, loff_t offset, int whence)
{
	struct inode *inode = file_inode(file);
	int err = 0;

	if (whence == SEEK_DATA || whence == SEEK_HOLE) {
		struct fuse_lseek_in in = { pvfs_handle_of(file)->id, offset, whence };
		struct fuse_lseek_out out;

		err = pvfs_write_back(inode, 0, LLONG_MAX) ?:
			      pvfs_ask(inode, FUSE_LSEEK, &in, sizeof(in), &out, sizeof(out));
		if (err != -ENOSYS)
			return err ?: vfs_setpos(file, out.offset, MAX_LFS_FILESIZE);
	}
	if (whence != SEEK_SET && whence != SEEK_CUR)
		err = pvfs_refresh(inode);
	return err ?: generic_file_llseek(file, offset, whence);
}

/* Under the inode's lock: a call by which the server changes data that we may have cached. */
static int change_range(struct file *file, struct pvfs_call *call, loff_t start, loff_t length,
			bool extends)
{
	struct inode *inode = file_inode(file);
	int err = file_remove_privs(file) ?: pvfs_quiesce(inode);

	if (err)
		return err;
	call->handle = pvfs_handle_of(file);
	WRITE_ONCE(call->handle->written, true);
	err = pvfs_call_run(call);
	if (err < 0) {
		pvfs_expire(inode);
	} else if (call->header.opcode == FUSE_COPY_FILE_RANGE) {
		u32 copied = ((struct fuse_write_out *)call->out)->size;

		err = copied <= length ? copied : -EIO;
		extends = err > 0;
		length = extends ? copied : length;
	}
	pvfs_drop_pages(inode, start, start + length - 1);
	pvfs_resume(inode, err >= 0 && extends ? start + length : 0);
	return err == -ENOSYS ? -EOPNOTSUPP : err;
}

static long allocate(struct file *file, int mode, loff_t offset, loff_t length)
{
	struct inode *inode = file_inode(file);
	bool extends = !(mode & FALLOC_FL_KEEP_SIZE);

	if (mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		return -EOPNOTSUPP;

	struct pvfs_call *call __free(pvfs_call) =
		pvfs_call_on(inode, FUSE_FALLOCATE, sizeof(struct fuse_fallocate_in), 0);
	int err = call ? down_write_killable(&inode->i_rwsem) : -ENOMEM;

	if (err)
		return err;
	*(struct fuse_fallocate_in *)call->in =
		(struct fuse_fallocate_in){ pvfs_handle_of(file)->id, offset, length, mode };
	if (extends)
		err = inode_newsize_ok(inode, offset + length);
	err = err ?: change_range(file, call, offset, length, extends);
	inode_unlock(inode);
	return err;
}

static ssize_t copy_range(struct file *from, loff_t from_offset, struct file *to, loff_t to_offset,
			  size_t length, unsigned int flags)
{
	struct inode *source = file_inode(from), *target = file_inode(to);

	if (source->i_sb != target->i_sb)
		return -EXDEV;

	struct pvfs_call *call __free(pvfs_call) =
		pvfs_call_on(source, FUSE_COPY_FILE_RANGE, sizeof(struct fuse_copy_file_range_in),
			     sizeof(struct fuse_write_out));
	int result =
		call ? pvfs_write_back(source, from_offset, from_offset + length - 1) : -ENOMEM;

	result = result ?: down_write_killable(&target->i_rwsem);
	if (result)
		return result;
	length = min_t(size_t, length, MAX_RW_COUNT);
	call->other_node = pvfs_node_of(target)->id;
	*(struct fuse_copy_file_range_in *)call->in = (struct fuse_copy_file_range_in){
		.fh_in = pvfs_handle_of(from)->id,
		.off_in = from_offset,
		.nodeid_out = call->other_node,
		.fh_out = pvfs_handle_of(to)->id,
		.off_out = to_offset,
		.len = length,
	};
	result = change_range(to, call, to_offset, length, true);
	inode_unlock(target);
	if (result > 0 && ((to->f_flags & O_DSYNC) || IS_SYNC(target)))
		return sync_file(to, to_offset, to_offset + result - 1, false) ?: result;
	return result;
}

const struct file_operations pvfs_file_ops = {
	.open = open_file,
	.flush = flush,
	.release = release_file,
	.llseek = seek,
	.read_iter = pvfs_read_iter,
	.write_iter = pvfs_write_iter,
	.splice_read = copy_splice_read, /* a page in a pipe could not be taken back */
	.splice_write = iter_file_splice_write,
	.mmap = pvfs_mmap,
	.fsync = sync_file,
	.fallocate = allocate,
	.copy_file_range = copy_range,
	.lock = pvfs_lock,
	.flock = pvfs_flock,
	.setlease = generic_setlease,
};

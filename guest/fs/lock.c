// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * File locks. The server decides, and the guest's kernel keeps a copy of what it has granted.
 *
 * Nobody waits on the server: a request that stayed on the ring would keep every other task of its
 * vCPU from polling in place. A waiter sleeps on the copy if the holder is in this guest, which
 * also finds deadlocks, and otherwise asks again from time to time.
 */
#include <linux/filelock.h>

#include "node.h"

#define LONGEST_PAUSE DIV_ROUND_UP(HZ, 50)

int pvfs_flush_owner(struct file *file, fl_owner_t owner)
{
	struct fuse_flush_in in = { .fh = pvfs_handle_of(file)->id,
				    .lock_owner = (unsigned long)owner };
	int err = pvfs_ask(file_inode(file), FUSE_FLUSH, &in, sizeof(in), NULL, 0);

	return err == -ENOSYS ? 0 : err;
}

static struct fuse_lk_in encode(struct file *file, const struct file_lock *lock)
{
	return (struct fuse_lk_in){
		.fh = pvfs_handle_of(file)->id,
		.owner = (unsigned long)lock->c.flc_owner,
		.lk = { lock->fl_start, lock->fl_end, lock->c.flc_type, lock->c.flc_pid },
		.lk_flags = lock->c.flc_flags & FL_FLOCK ? FUSE_LK_FLOCK : 0,
	};
}

/* Of FL_ACCESS and FL_SLEEP, the request gets just those in `how`. */
static int lock_locally(struct file *file, struct file_lock *lock, unsigned int how)
{
	unsigned int flags = lock->c.flc_flags;
	int err;

	lock->c.flc_flags = (flags & ~FL_SLEEP) | how;
	err = locks_lock_file_wait(file, lock);
	lock->c.flc_flags = flags;
	return err;
}

static int try_lock(struct file *file, struct file_lock *lock)
{
	struct pvfs_node *node = pvfs_node_of(file_inode(file));
	struct fuse_lk_in in = encode(file, lock);
	unsigned char type = lock->c.flc_type;
	int err;

	guard(mutex)(&node->locking);
	err = pvfs_ask(&node->inode, FUSE_SETLK, &in, sizeof(in), NULL, 0);
	if (!err || type == F_UNLCK)
		return lock_locally(file, lock, 0) ?: err;
	/* A flock that cannot be converted is lost, on the host too. */
	if (err == -EAGAIN && in.lk_flags) {
		lock->c.flc_type = F_UNLCK;
		lock_locally(file, lock, 0);
		lock->c.flc_type = type;
	}
	return err;
}

static int wait_for_lock(struct file *file, struct file_lock *lock)
{
	for (long pause = 1;; pause = min(pause + 1, LONGEST_PAUSE)) {
		int err = try_lock(file, lock);

		if (err != -EAGAIN || !(lock->c.flc_flags & FL_SLEEP))
			return err;
		if (lock_locally(file, lock, FL_ACCESS) == -EAGAIN) {
			err = lock_locally(file, lock, FL_ACCESS | FL_SLEEP);
		} else {
			schedule_timeout_interruptible(pause);
			err = signal_pending(current) ? -ERESTARTSYS : 0;
		}
		if (err)
			return err;
	}
}

/* The last holder may have been outside this guest, and may have left the mtime as it was. */
static void forget_what_the_lock_guards(struct inode *inode)
{
	struct pvfs_share *share = pvfs_share_of(inode);

	/*
	 * It may guard other files too. Under --cache=always, the user has ruled that out. What has
	 * no time-out stays: the server has brought the versions up to date.
	 */
	if (pvfs_has(inode, FUSE_AUTO_INVAL_DATA))
		pvfs_stamp(share, &share->lock_tick);
	/* A dirty page could not be dropped. */
	pvfs_write_back(inode, 0, LLONG_MAX);
	pvfs_suspect_change(inode);
	pvfs_finish_invalidation(inode);
	/* A read checks the size by itself, but a write into the cache does not. */
	if (pvfs_has(inode, FUSE_WRITEBACK_CACHE))
		pvfs_refresh(inode);
}

static int set_lock(struct file *file, struct file_lock *lock)
{
	int err;

	/* Any change but to a write lock can let in a reader from outside this guest. */
	if (!lock_is_write(lock))
		pvfs_write_back(file_inode(file), 0, LLONG_MAX);
	err = wait_for_lock(file, lock);
	if (!err && !lock_is_unlock(lock))
		forget_what_the_lock_guards(file_inode(file));
	return err;
}

static int test_lock(struct file *file, struct file_lock *lock)
{
	struct fuse_lk_in in = encode(file, lock);
	struct fuse_lk_out out;
	int err;

	/* Only our copy knows the holder's process. */
	posix_test_lock(file, lock);
	if (!lock_is_unlock(lock) || in.lk.type == F_UNLCK ||
	    !pvfs_has(file_inode(file), FUSE_POSIX_LOCKS))
		return 0;
	err = pvfs_ask(file_inode(file), FUSE_GETLK, &in, sizeof(in), &out, sizeof(out));
	if (err || out.lk.type == F_UNLCK)
		return err;
	if (out.lk.type > F_UNLCK || out.lk.start > out.lk.end || out.lk.end > OFFSET_MAX)
		return -EIO;
	lock->c.flc_type = out.lk.type;
	lock->c.flc_pid = 0;
	lock->fl_start = out.lk.start;
	lock->fl_end = out.lk.end;
	return 0;
}

int pvfs_lock(struct file *file, int command, struct file_lock *lock)
{
	struct inode *inode = file_inode(file);

	if (command == F_CANCELLK)
		return 0;
	if (IS_GETLK(command))
		return test_lock(file, lock);
	if (!pvfs_has(inode, FUSE_POSIX_LOCKS))
		return posix_lock_file(file, lock, NULL);

	WRITE_ONCE(pvfs_node_of(inode)->was_locked, true);
	if (lock->c.flc_owner == file)
		WRITE_ONCE(pvfs_handle_of(file)->locked, true);
	return set_lock(file, lock);
}

int pvfs_flock(struct file *file, int command, struct file_lock *lock)
{
	if (!pvfs_has(file_inode(file), FUSE_FLOCK_LOCKS))
		return locks_lock_file_wait(file, lock);
	return set_lock(file, lock);
}

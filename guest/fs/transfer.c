// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * read() and write(). Uncached, the server works on the caller's own pages. A write-through sends a
 * copy, which then becomes the cache. So no page of the cache is locked while a caller waits.
 */
#include <linux/swap.h>
#include <linux/uio.h>
#include <linux/wait_bit.h>

#include "node.h"
#include "ring/poll.h"

#define PAGES_AT_ONCE 32

/* An asynchronous read or write, in one or more calls. */
struct flight {
	struct kiocb *iocb;
	refcount_t parts;
	spinlock_t lock; /* guards the next two */
	loff_t end;	 /* all before it has been moved, so far as is known */
	int err;	 /* what stopped it there */
};

struct pvfs_call *pvfs_transfer_alloc(struct inode *inode, struct pvfs_handle *handle, u32 opcode,
				      loff_t position, unsigned int pages, gfp_t gfp)
{
	struct pvfs_share *share = pvfs_share_of(inode);
	struct pvfs_call *call =
		pvfs_call_alloc(share, opcode, pvfs_node_of(inode)->id, sizeof(struct fuse_read_in),
				opcode == FUSE_WRITE ? sizeof(struct fuse_write_out) : 0,
				min(pages, share->max_pages), gfp);

	static_assert(sizeof(struct fuse_read_in) == sizeof(struct fuse_write_in));
	if (call) {
		call->handle = handle;
		*(struct fuse_read_in *)call->in = (struct fuse_read_in){ handle->id, position };
	}
	return call;
}

static int take_pages(struct pvfs_call *call, struct iov_iter *iter)
{
	call->hold = iov_iter_extract_will_pin(iter) ? PVFS_HOLD_PIN : PVFS_HOLD_REFERENCE;
	while (iov_iter_count(iter) && call->page_count < call->page_room) {
		struct page *pages[PAGES_AT_ONCE], **page = pages;
		unsigned int room = min_t(u32, call->page_room - call->page_count, PAGES_AT_ONCE);
		size_t offset;
		ssize_t size = iov_iter_extract_pages(iter, &page, SIZE_MAX, room, 0, &offset);

		if (size <= 0)
			return size ?: -EFAULT;
		for (; size; page++, offset = 0) {
			size_t part = min_t(size_t, size, PAGE_SIZE - offset);

			if (call->hold == PVFS_HOLD_REFERENCE)
				hold_page(*page);
			pvfs_call_add_page(call, *page, part, offset);
			size -= part;
		}
	}
	return 0;
}

/* Pages of our own, laid out as the file's. For a write, they get the caller's data. */
static int make_pages(struct pvfs_call *call, struct iov_iter *iter, loff_t position)
{
	size_t left = iov_iter_count(iter), offset = offset_in_page(position);

	call->hold = PVFS_HOLD_REFERENCE;
	for (; left && call->page_count < call->page_room; offset = 0) {
		struct folio *folio = folio_alloc(GFP_HIGHUSER_MOVABLE, 0);
		size_t wanted = min(left, PAGE_SIZE - offset), part = wanted;

		if (!folio)
			return -ENOMEM;
		if (call->header.opcode == FUSE_WRITE)
			part = copy_page_from_iter(&folio->page, offset, wanted, iter);
		if (part)
			pvfs_call_add_page(call, &folio->page, part, offset);
		else
			folio_put(folio);
		if (part < wanted)
			return -EFAULT;
		left -= part;
	}
	return 0;
}

static bool is_uncached(const struct kiocb *iocb)
{
	return (iocb->ki_flags & IOCB_DIRECT) ||
	       (pvfs_handle_of(iocb->ki_filp)->flags & FOPEN_DIRECT_IO);
}

/* The kernel's own buffers may be reused once a killed caller has left. */
static bool needs_copy(const struct kiocb *iocb, const struct iov_iter *iter)
{
	return !is_uncached(iocb) || !(user_backed_iter(iter) || iov_iter_is_bvec(iter));
}

/* The next call of a transfer. It takes its data out of `iter`, unless it reads into a copy. */
static struct pvfs_call *next_call(struct kiocb *iocb, struct iov_iter *iter, loff_t position)
{
	struct file *file = iocb->ki_filp;
	bool writes = iov_iter_rw(iter) == WRITE, copies = needs_copy(iocb, iter);
	size_t pages =
		copies ? DIV_ROUND_UP(offset_in_page(position) + iov_iter_count(iter), PAGE_SIZE) :
			 iov_iter_npages(iter, PVFS_MAX_PAGES);
	struct pvfs_call *call =
		pvfs_transfer_alloc(file_inode(file), pvfs_handle_of(file),
				    writes ? FUSE_WRITE : FUSE_READ, position, pages, GFP_KERNEL);
	int err;

	if (!call)
		return ERR_PTR(-ENOMEM);
	err = copies ? make_pages(call, iter, position) : take_pages(call, iter);
	if (!call->data_size) {
		pvfs_call_put(call);
		return ERR_PTR(err ?: -EFAULT);
	}
	if (writes) {
		struct fuse_write_in *in = call->in;

		in->flags = (file->f_flags & (O_ACCMODE | O_SYNC)) |
			    (iocb->ki_flags & IOCB_APPEND ? O_APPEND : 0);
		if (!cap_raised(current_cap(), CAP_FSETID) || current_user_ns() != &init_user_ns)
			in->write_flags = FUSE_WRITE_KILL_SUIDGID;
	}
	if ((iocb->ki_flags & IOCB_DIRECT) && !copies)
		((struct fuse_read_in *)call->in)->flags |= O_DIRECT;
	return pvfs_transfer_seal(call);
}

static int bytes_moved(const struct pvfs_call *call, int result)
{
	return result >= 0 && call->header.opcode == FUSE_WRITE ?
		       ((struct fuse_write_out *)call->out)->size :
		       result;
}

/* Brings one page of the cache up to date with `size` bytes that the server has taken. */
static void cache_written(struct address_space *mapping, pgoff_t index,
			  const struct bio_vec *written, size_t size, bool is_whole)
{
	struct folio *folio = page_folio(written->bv_page);

	if (is_whole && !xa_load(&mapping->i_pages, index)) {
		folio_zero_segment(folio, size, PAGE_SIZE);
		folio_mark_uptodate(folio);
		__folio_set_locked(folio);
		if (!filemap_add_folio(mapping, folio, index, GFP_KERNEL)) {
			folio_unlock(folio);
			return;
		}
		__folio_clear_locked(folio);
	}
	/* A read that is under way may bring the old data. It holds this lock until it has. */
	folio = filemap_lock_folio(mapping, index);
	if (IS_ERR(folio))
		return;
	if (folio_test_uptodate(folio))
		memcpy_page(&folio->page, written->bv_offset, written->bv_page, written->bv_offset,
			    size);
	folio_unlock(folio);
	folio_put(folio);
}

static void cache_all_written(struct inode *inode, struct pvfs_call *call, loff_t position,
			      size_t left)
{
	for (const struct bio_vec *page = call->pages; left; page++) {
		size_t size = min_t(size_t, left, page->bv_len);
		bool is_whole = size == PAGE_SIZE ||
				(!page->bv_offset && position + size >= i_size_read(inode));

		cache_written(inode->i_mapping, position >> PAGE_SHIFT, page, size, is_whole);
		position += size;
		left -= size;
	}
}

/* A page that a mapping dirtied meanwhile would later be written over our data, so none may. */
static int run_write(struct kiocb *iocb, struct pvfs_call *call)
{
	struct inode *inode = file_inode(iocb->ki_filp);
	loff_t start = ((struct fuse_write_in *)call->in)->offset,
	       last = start + call->data_size - 1;
	bool is_mapped;
	int moved;

	/* A first mapping waits for this: see pvfs_mmap(). */
	filemap_invalidate_lock_shared(inode->i_mapping);
	is_mapped = mapping_writably_mapped(inode->i_mapping);
	if (is_mapped) {
		filemap_invalidate_unlock_shared(inode->i_mapping);
		filemap_invalidate_lock(inode->i_mapping);
	}
	pvfs_begin_change(inode);
	moved = pvfs_write_back(inode, start, last) ?: bytes_moved(call, pvfs_call_run(call));
	if (moved < 0)
		pvfs_expire(inode);
	/* If the host made the file longer, our pages have this data or zeros in place of its. */
	if (iocb->ki_flags & IOCB_APPEND)
		WRITE_ONCE(pvfs_node_of(inode)->append_unchecked, true);
	else if (start > i_size_read(inode))
		WRITE_ONCE(pvfs_node_of(inode)->size_unsure, true);
	if (moved < 0 || is_uncached(iocb))
		pvfs_drop_pages(inode, start, last);
	else
		cache_all_written(inode, call, start, moved);
	/* Another's change may have followed ours, and its invalidation have come before these
	 * pages. */
	if (moved > 0 && call->header.unique <= pvfs_data_version(inode))
		pvfs_suspect_change(inode);
	pvfs_end_change(inode, moved > 0 ? start + moved : 0);
	if (is_mapped)
		filemap_invalidate_unlock(inode->i_mapping);
	else
		filemap_invalidate_unlock_shared(inode->i_mapping);
	return moved;
}

static int run_read(struct kiocb *iocb, struct pvfs_call *call, struct iov_iter *to)
{
	int moved = pvfs_call_run(call);

	if (moved <= 0 || !needs_copy(iocb, to))
		return moved;
	for (size_t i = 0, left = moved; left; i++) {
		const struct bio_vec *page = &call->pages[i];
		size_t size = min_t(size_t, left, page->bv_len);

		if (copy_page_to_iter(page->bv_page, page->bv_offset, size, to) != size)
			return -EFAULT;
		left -= size;
	}
	return moved;
}

static ssize_t transfer_and_wait(struct kiocb *iocb, struct iov_iter *iter)
{
	size_t wanted = iov_iter_count(iter), done = 0;
	int moved = 0;

	while (done < wanted) {
		struct pvfs_call *call = next_call(iocb, iter, iocb->ki_pos);

		if (IS_ERR(call)) {
			moved = PTR_ERR(call);
			break;
		}
		moved = iov_iter_rw(iter) == WRITE ? run_write(iocb, call) :
						     run_read(iocb, call, iter);

		bool is_short = moved != call->data_size;

		pvfs_call_put(call);
		done += max(moved, 0);
		iocb->ki_pos += max(moved, 0);
		if (is_short || fatal_signal_pending(current))
			break;
	}
	iov_iter_revert(iter, wanted - done - iov_iter_count(iter));
	return done ?: moved;
}

static void cut_short(struct flight *flight, loff_t end, int err)
{
	spin_lock(&flight->lock);
	if (end < flight->end) {
		flight->end = end;
		flight->err = err;
	}
	spin_unlock(&flight->lock);
}

static void note_part(struct flight *flight, const struct pvfs_call *call, int moved)
{
	if (moved != call->data_size)
		cut_short(flight, ((struct fuse_read_in *)call->in)->offset + max(moved, 0),
			  min(moved, 0));
}

static ssize_t land(struct flight *flight, bool wrote)
{
	struct kiocb *iocb = flight->iocb;
	struct inode *inode = file_inode(iocb->ki_filp);
	ssize_t result = flight->end - iocb->ki_pos ?: flight->err;

	if (wrote) {
		pvfs_end_change(inode, 0);
		inode_dio_end(inode);
	}
	iocb->ki_pos = flight->end;
	kfree(flight);
	return result;
}

static void end_async_write(struct inode *inode)
{
	atomic_t *async_writes = &pvfs_node_of(inode)->async_writes;

	if (atomic_dec_and_test(async_writes))
		wake_up_var(async_writes);
}

/*
 * Returns false if the file has got a shared mapping, which could dirty a page with the old data.
 * The call's pages must be pinned already: pvfs_mmap() waits for it under the lock that pinning
 * needs.
 */
static bool begin_async_write(struct inode *inode)
{
	atomic_inc(&pvfs_node_of(inode)->async_writes);
	smp_mb__after_atomic(); /* a new mapping is counted, and then reads our count */
	if (!mapping_writably_mapped(inode->i_mapping))
		return true;
	end_async_write(inode);
	return false;
}

static void land_part(struct work_struct *work)
{
	struct pvfs_call *call = container_of(work, struct pvfs_call, work);
	struct flight *flight = call->context;
	struct kiocb *iocb = flight->iocb;
	bool wrote = call->header.opcode == FUSE_WRITE;
	loff_t start = ((struct fuse_read_in *)call->in)->offset;

	if (wrote) {
		pvfs_drop_pages(file_inode(iocb->ki_filp), start, start + call->data_size - 1);
		end_async_write(file_inode(iocb->ki_filp));
	}
	note_part(flight, call, bytes_moved(call, call->result));
	pvfs_call_put(call);
	if (refcount_dec_and_test(&flight->parts))
		iocb->ki_complete(iocb, land(flight, wrote));
}

/* Dirtying the caller's pages and dropping ours may sleep. */
static void end_part(struct pvfs_call *call)
{
	INIT_WORK(&call->work, land_part);
	queue_work(pvfs_workqueue, &call->work);
}

static ssize_t transfer_and_return(struct kiocb *iocb, struct iov_iter *iter)
{
	struct flight *flight = kmalloc(sizeof(*flight), GFP_KERNEL);
	struct inode *inode = file_inode(iocb->ki_filp);
	bool writes = iov_iter_rw(iter) == WRITE;
	loff_t position = iocb->ki_pos;

	if (!flight)
		return -ENOMEM;
	*flight = (struct flight){ iocb, REFCOUNT_INIT(1), .end = position + iov_iter_count(iter) };
	spin_lock_init(&flight->lock);
	if (writes) {
		inode_dio_begin(inode);
		pvfs_begin_change(inode);
	}

	while (iov_iter_count(iter)) {
		struct pvfs_call *call = next_call(iocb, iter, position);

		if (IS_ERR(call)) {
			cut_short(flight, position, PTR_ERR(call));
			break;
		}
		position += call->data_size;
		if (writes && !begin_async_write(inode)) {
			note_part(flight, call, run_write(iocb, call));
			pvfs_call_put(call);
			continue;
		}
		call->context = flight;
		refcount_inc(&flight->parts);
		pvfs_call_start(call, end_part);
	}
	pvfs_poll_later();
	return refcount_dec_and_test(&flight->parts) ? land(flight, writes) : -EIOCBQUEUED;
}

static bool can_fly(const struct kiocb *iocb, const struct iov_iter *iter)
{
	return !is_sync_kiocb((struct kiocb *)iocb) && !needs_copy(iocb, iter);
}

ssize_t pvfs_read_from_server(struct kiocb *iocb, struct iov_iter *to)
{
	struct inode *inode = file_inode(iocb->ki_filp);
	bool may_wait = !(iocb->ki_flags & IOCB_NOWAIT);
	loff_t last = iocb->ki_pos + iov_iter_count(to) - 1;
	int err;

	if (!may_wait && (!can_fly(iocb, to) ||
			  filemap_range_needs_writeback(inode->i_mapping, iocb->ki_pos, last)))
		return -EAGAIN;
	/* Until dirty pages further on are written, the server takes a hole for the file's end. */
	err = pvfs_write_back(inode, iocb->ki_pos,
			      pvfs_has(inode, FUSE_WRITEBACK_CACHE) ? LLONG_MAX : last);
	if (err)
		return err;
	return can_fly(iocb, to) ? transfer_and_return(iocb, to) : transfer_and_wait(iocb, to);
}

ssize_t pvfs_read_iter(struct kiocb *iocb, struct iov_iter *to)
{
	if (!iov_iter_count(to))
		return 0;
	return is_uncached(iocb) ? pvfs_read_from_server(iocb, to) : pvfs_read_cached(iocb, to);
}

/* Whether the write needs neither the inode to itself, nor a change to anything but its range. */
static bool is_plain_overwrite(const struct kiocb *iocb, const struct iov_iter *from)
{
	struct inode *inode = file_inode(iocb->ki_filp);

	return is_uncached(iocb) && IS_NOSEC(inode) && !(iocb->ki_flags & IOCB_APPEND) &&
	       iocb->ki_pos + iov_iter_count(from) <= i_size_read(inode);
}

/* A page is written back whole, and with it any part that another machine has locked and changed.
 */
static bool is_written_back(const struct kiocb *iocb)
{
	struct inode *inode = file_inode(iocb->ki_filp);

	return !is_uncached(iocb) && pvfs_has(inode, FUSE_WRITEBACK_CACHE) &&
	       !READ_ONCE(pvfs_node_of(inode)->was_locked);
}

/* Every server honours the flags of an open file. Those of one write need an FSYNC. */
static bool needs_fsync(const struct kiocb *iocb)
{
	unsigned int wanted = iocb->ki_flags & IOCB_SYNC ? O_SYNC : O_DSYNC;

	return iocb_is_dsync(iocb) &&
	       (is_written_back(iocb) || (iocb->ki_filp->f_flags & wanted) != wanted);
}

static ssize_t write_locked(struct kiocb *iocb, struct iov_iter *from, bool is_plain)
{
	struct file *file = iocb->ki_filp;
	struct inode *inode = file_inode(file);
	ssize_t result = iocb->ki_flags & IOCB_APPEND ? pvfs_refresh(inode) : 0;

	result = result ?: generic_write_checks(iocb, from);
	if (result <= 0)
		return result;
	WRITE_ONCE(pvfs_handle_of(file)->written, true);
	if (is_plain && can_fly(iocb, from) && !needs_fsync(iocb) &&
	    !mapping_writably_mapped(file->f_mapping) &&
	    !filemap_range_has_page(file->f_mapping, iocb->ki_pos, iocb->ki_pos + result - 1))
		return transfer_and_return(iocb, from);
	if (iocb->ki_flags & IOCB_NOWAIT)
		return -EAGAIN;

	result = is_plain ? 0 : file_remove_privs(file);
	if (result || !is_written_back(iocb))
		return result ?: transfer_and_wait(iocb, from);
	if (READ_ONCE(pvfs_share_of(inode)->stopped))
		return -ENOTCONN;
	/* A page that was read during a direct write would later be written over it. */
	inode_dio_wait(inode);
	/* So would a page from before another's change. */
	result = pvfs_invalidation_is_due(inode) ? pvfs_revalidate_data(inode) : 0;
	if (result)
		return result;
	pvfs_begin_change(inode);
	result = generic_perform_write(iocb, from);
	pvfs_end_change(inode, 0);
	return result;
}

ssize_t pvfs_write_iter(struct kiocb *iocb, struct iov_iter *from)
{
	struct inode *inode = file_inode(iocb->ki_filp);
	/* Beforehand, since a first lock on the file may change the answer. */
	bool syncs = needs_fsync(iocb);
	bool is_plain = is_plain_overwrite(iocb, from);
	ssize_t result;

	if (iocb->ki_flags & IOCB_NOWAIT)
		result = is_plain && inode_trylock_shared(inode) ? 0 : -EAGAIN;
	else
		result = is_plain ? down_read_killable(&inode->i_rwsem) :
				    down_write_killable(&inode->i_rwsem);
	if (result)
		return result;
	if (is_plain && !is_plain_overwrite(iocb, from)) {
		inode_unlock_shared(inode);
		result = iocb->ki_flags & IOCB_NOWAIT ? -EAGAIN :
							down_write_killable(&inode->i_rwsem);
		if (result)
			return result;
		is_plain = false;
	}

	result = write_locked(iocb, from, is_plain);
	if (is_plain)
		inode_unlock_shared(inode);
	else
		inode_unlock(inode);
	return result > 0 && syncs ? generic_write_sync(iocb, result) : result;
}

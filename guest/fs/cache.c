// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * The page cache, in single pages. They are dirtied by shared mappings, and by write() if the
 * server allows write-back. The server reads and writes them in place.
 */
#include <linux/wait_bit.h>
#include <linux/writeback.h>

#include "node.h"
#include "ring/poll.h"

/* Whether a READ has found the file's end elsewhere than we have it. */
static bool contradicts_size(const struct pvfs_call *call, struct inode *inode)
{
	const struct pvfs_node *node = pvfs_node_of(inode);
	loff_t end = ((struct fuse_read_in *)call->in)->offset + call->result;

	if (call->result < call->data_size && end < i_size_read(inode))
		return true;
	return call->result && end > i_size_read(inode) && !READ_ONCE(node->changes) &&
	       call->header.unique > READ_ONCE(node->data_tick);
}

static void end_read(struct pvfs_call *call)
{
	struct inode *inode = page_folio(call->pages[0].bv_page)->mapping->host;
	size_t left = max(call->result, 0);

	/* Before any reader can get at the zeros that fill up the pages. */
	if (call->result >= 0 && contradicts_size(call, inode))
		pvfs_suspect_change(inode);
	for (unsigned int i = 0; i < call->page_count; i++) {
		struct folio *folio = page_folio(call->pages[i].bv_page);
		size_t filled = min(left, PAGE_SIZE);

		if (call->result >= 0 && filled < PAGE_SIZE)
			folio_zero_segment(folio, filled, PAGE_SIZE);
		left -= filled;
		folio_end_read(folio, call->result >= 0);
	}
	pvfs_call_put(call);
}

static struct pvfs_call *alloc_read(struct file *file, loff_t position, unsigned int pages)
{
	return file ? pvfs_transfer_alloc(file_inode(file), pvfs_handle_of(file), FUSE_READ,
					  position, pages, GFP_NOFS) :
		      NULL;
}

static int read_folio(struct file *file, struct folio *folio)
{
	struct pvfs_call *call = alloc_read(file, folio_pos(folio), 1);

	if (!call) {
		folio_unlock(folio);
		return -ENOMEM;
	}
	pvfs_call_add_page(call, &folio->page, PAGE_SIZE, 0);
	pvfs_call_start(pvfs_transfer_seal(call), end_read);
	pvfs_poll_in_place();
	return 0;
}

static void read_ahead(struct readahead_control *control)
{
	unsigned int left = readahead_count(control);
	bool is_awaited = !control->ra || left > control->ra->async_size;
	loff_t position = readahead_pos(control);

	while (left) {
		struct pvfs_call *call = alloc_read(control->file, position, left);

		if (!call)
			break;
		while (call->page_count < call->page_room)
			pvfs_call_add_page(call, &readahead_folio(control)->page, PAGE_SIZE, 0);
		left -= call->page_count;
		position += call->data_size;
		pvfs_call_start(pvfs_transfer_seal(call), end_read);
	}
	if (is_awaited)
		pvfs_poll_in_place();
	else
		pvfs_poll_later();
}

static void end_write(struct pvfs_call *call)
{
	struct inode *inode = call->context;

	if (call->result < 0)
		mapping_set_error(inode->i_mapping, call->result);
	else if (((struct fuse_write_out *)call->out)->size != call->data_size)
		mapping_set_error(inode->i_mapping, -EIO);
	pvfs_note_change(inode);
	/* After the last of these, the inode may be gone. */
	for (unsigned int i = 0; i < call->page_count; i++)
		folio_end_writeback(page_folio(call->pages[i].bv_page));
	pvfs_call_put(call);
}

/* Pages that were pinned, for one, can get dirty after the last writer has closed the file. */
static struct pvfs_handle *get_writer(struct inode *inode)
{
	struct pvfs_handle *handle;

	spin_lock(&inode->i_lock);
	handle = list_first_entry_or_null(&pvfs_node_of(inode)->writers, struct pvfs_handle, link);
	if (handle)
		refcount_inc(&handle->references);
	spin_unlock(&inode->i_lock);
	if (handle)
		return handle;
	/* pvfs-share refuses the first try if the host has moved the file. */
	handle = pvfs_open_handle(inode, O_WRONLY | O_LARGEFILE);
	return handle == ERR_PTR(-ESTALE) ? pvfs_open_handle(inode, O_WRONLY | O_LARGEFILE) :
					    handle;
}

/* One pass over a file's dirty pages. */
struct writing {
	struct pvfs_handle *handle;
	struct pvfs_call *call; /* not yet started */
	loff_t end;		/* of its data */
};

static void start_write(struct writing *writing)
{
	if (writing->call)
		pvfs_call_start(pvfs_transfer_seal(writing->call), end_write);
	writing->call = NULL;
}

static int prepare_write(struct writing *writing, struct inode *inode, loff_t position, loff_t size)
{
	struct pvfs_call *call = writing->call;

	if (call && position == writing->end && call->page_count < call->page_room)
		return 0;
	start_write(writing);
	if (IS_ERR_OR_NULL(writing->handle))
		writing->handle = get_writer(inode);
	if (IS_ERR(writing->handle))
		return PTR_ERR(writing->handle);

	call = pvfs_transfer_alloc(
		inode, writing->handle, FUSE_WRITE, position,
		min_t(u64, DIV_ROUND_UP(size - position, PAGE_SIZE), PVFS_MAX_PAGES), GFP_NOFS);
	if (!call)
		return -ENOMEM;
	((struct fuse_write_in *)call->in)->write_flags = FUSE_WRITE_CACHE;
	call->context = inode;
	writing->call = call;
	return 0;
}

static int write_folio(struct writing *writing, struct folio *folio,
		       struct writeback_control *control)
{
	struct inode *inode = folio->mapping->host;
	loff_t position = folio_pos(folio), size = i_size_read(inode);
	size_t length = clamp_t(loff_t, size - position, 0, PAGE_SIZE);
	int err = length ? prepare_write(writing, inode, position, size) : 0;

	if (err == -ENOMEM || err == -EINTR || err == -ENFILE || err == -EMFILE) {
		folio_redirty_for_writepage(control, folio);
		folio_unlock(folio);
		return err;
	}
	if (length < PAGE_SIZE)
		folio_zero_segment(folio, length, PAGE_SIZE);
	folio_start_writeback(folio);
	folio_unlock(folio);
	if (err || !length) {
		mapping_set_error(inode->i_mapping, err);
		folio_end_writeback(folio);
		return 0;
	}
	pvfs_call_add_page(writing->call, &folio->page, length, 0);
	writing->end = position + length;
	return 0;
}

/* Waiting for a page while we hold back others that are marked as under writeback could deadlock.
 */
static bool next_is_ready(struct address_space *mapping, loff_t position)
{
	struct folio *next = filemap_get_folio(mapping, DIV_ROUND_UP(position, PAGE_SIZE));
	bool ready;

	if (IS_ERR(next))
		return false;
	ready = folio_test_dirty(next) && !folio_test_writeback(next);
	folio_put(next);
	return ready;
}

static int write_pages(struct address_space *mapping, struct writeback_control *control)
{
	struct writing writing = {};
	struct folio *folio = NULL;
	int err = 0;

	while ((folio = writeback_iter(mapping, control, folio, &err))) {
		err = write_folio(&writing, folio, control);
		if (writing.call && !next_is_ready(mapping, writing.end))
			start_write(&writing);
	}
	if (IS_ERR_OR_NULL(writing.handle))
		return err;
	start_write(&writing);
	pvfs_handle_put(writing.handle);
	if (control->sync_mode == WB_SYNC_ALL)
		pvfs_poll_in_place();
	else
		pvfs_poll_later();
	return err;
}

static int wait_until_written(struct folio *folio)
{
	if (!pvfs_is_dying())
		return folio_wait_writeback_killable(folio);
	for (int i = 0; i < PVFS_GRACE_JIFFIES && folio_test_writeback(folio); i++)
		schedule_timeout_uninterruptible(1);
	return folio_test_writeback(folio) ? -EINTR : 0;
}

int pvfs_write_back(struct inode *inode, loff_t start, loff_t end)
{
	struct address_space *mapping = inode->i_mapping;
	pgoff_t index = start >> PAGE_SHIFT;
	struct folio_batch batch;
	int err;

	if (!mapping->nrpages)
		return 0;
	err = filemap_fdatawrite_range(mapping, start, end);
	folio_batch_init(&batch);
	while (!err && filemap_get_folios_tag(mapping, &index, end >> PAGE_SHIFT,
					      PAGECACHE_TAG_WRITEBACK, &batch)) {
		for (unsigned int i = 0; i < folio_batch_count(&batch) && !err; i++)
			err = wait_until_written(batch.folios[i]);
		folio_batch_release(&batch);
	}
	return err;
}

void pvfs_drop_pages(struct inode *inode, loff_t start, loff_t end)
{
	if (inode->i_mapping->nrpages)
		invalidate_inode_pages2_range(inode->i_mapping, start >> PAGE_SHIFT,
					      end >> PAGE_SHIFT);
}

int pvfs_quiesce(struct inode *inode)
{
	int err;

	inode_dio_wait(inode);
	filemap_invalidate_lock(inode->i_mapping);
	err = pvfs_write_back(inode, 0, LLONG_MAX);
	if (err)
		filemap_invalidate_unlock(inode->i_mapping);
	else
		pvfs_begin_change(inode);
	return err;
}

void pvfs_resume(struct inode *inode, loff_t end)
{
	pvfs_end_change(inode, end);
	filemap_invalidate_unlock(inode->i_mapping);
}

static int write_begin(write_source_t *source, struct address_space *mapping, loff_t position,
		       unsigned int length, struct folio **result, void **unused)
{
	for (;;) {
		struct folio *folio = __filemap_get_folio(
			mapping, position >> PAGE_SHIFT, FGP_WRITEBEGIN, mapping_gfp_mask(mapping));
		int err;

		if (IS_ERR(folio))
			return PTR_ERR(folio);
		*result = folio;
		if (folio_test_uptodate(folio) || length == PAGE_SIZE)
			return 0;
		if (folio_pos(folio) >= i_size_read(mapping->host)) {
			folio_zero_segment(folio, 0, PAGE_SIZE);
			folio_mark_uptodate(folio);
			return 0;
		}

		err = read_folio(write_source_file(source), folio) ?: folio_lock_killable(folio);
		if (!err) {
			if (folio->mapping == mapping && folio_test_uptodate(folio))
				return 0;
			err = folio->mapping == mapping ? -EIO : 0;
			folio_unlock(folio);
		}
		folio_put(folio);
		if (err)
			return err;
	}
}

static int write_end(write_source_t *source, struct address_space *mapping, loff_t position,
		     unsigned int length, unsigned int copied, struct folio *folio, void *unused)
{
	struct inode *inode = mapping->host;

	if (copied == PAGE_SIZE)
		folio_mark_uptodate(folio);
	if (!folio_test_uptodate(folio))
		copied = 0;
	if (copied) {
		if (position + copied > i_size_read(inode)) {
			spin_lock(&inode->i_lock);
			i_size_write(inode, max(inode->i_size, position + copied));
			spin_unlock(&inode->i_lock);
		}
		folio_mark_dirty(folio);
	}
	folio_unlock(folio);
	folio_put(folio);
	return copied;
}

/* A direct read may be on its way into a page of a shared mapping. */
static bool release_folio(struct folio *folio, gfp_t gfp)
{
	if (!folio_maybe_dma_pinned(folio))
		return true;
	/* It stays, and no later change may come to drop it. */
	WRITE_ONCE(pvfs_node_of(folio->mapping->host)->drop_again_at, (jiffies + HZ / 2) | 1);
	return false;
}

const struct address_space_operations pvfs_address_space_ops = {
	.read_folio = read_folio,
	.readahead = read_ahead,
	.writepages = write_pages,
	.write_begin = write_begin,
	.write_end = write_end,
	.release_folio = release_folio,
	.dirty_folio = filemap_dirty_folio,
	.migrate_folio = filemap_migrate_folio,
};

/* The lock keeps pages clean while the server changes the file under them. */
static vm_fault_t make_writable(struct vm_fault *fault)
{
	struct address_space *mapping = fault->vma->vm_file->f_mapping;
	struct folio *folio = page_folio(fault->page);
	vm_fault_t result = VM_FAULT_LOCKED;

	sb_start_pagefault(mapping->host->i_sb);
	filemap_invalidate_lock_shared(mapping);
	folio_lock(folio);
	if (folio->mapping == mapping) {
		folio_mark_dirty(folio);
	} else {
		folio_unlock(folio);
		result = VM_FAULT_NOPAGE;
	}
	filemap_invalidate_unlock_shared(mapping);
	sb_end_pagefault(mapping->host->i_sb);
	return result;
}

static const struct vm_operations_struct mapping_ops = {
	.fault = pvfs_fault,
	.map_pages = pvfs_map_pages,
	.page_mkwrite = make_writable,
};

int pvfs_mmap(struct file *file, struct vm_area_struct *vma)
{
	atomic_t *async_writes = &pvfs_node_of(file_inode(file))->async_writes;

	/* The mapping is counted by now. This waits for the writes that began without knowing. */
	if (vma_is_shared_maywrite(vma)) {
		filemap_invalidate_lock(file->f_mapping);
		filemap_invalidate_unlock(file->f_mapping);
		smp_mb(); /* see begin_async_write() */
		if (wait_var_event_killable(async_writes, !atomic_read_acquire(async_writes)))
			return -EINTR;
	}
	vma->vm_ops = &mapping_ops;
	return pvfs_revalidate_data(file_inode(file));
}

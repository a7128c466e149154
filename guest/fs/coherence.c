// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * Reading cached pages that the host may change at any time.
 *
 * A page that the server did not fill ends in zeros. If the file's size has changed on the host,
 * those zeros can lie within our i_size, although the file never had them. So whoever learns of a
 * change counts an invalidation before the page or the new size can be seen. A reader first drops
 * the pages if that is still due, and discards what it has read if the count has moved meanwhile.
 */
#include <linux/mm.h>
#include <linux/uio.h>

#include "node.h"

void pvfs_suspect_change(struct inode *inode)
{
	struct pvfs_node *node = pvfs_node_of(inode);

	pvfs_stamp(pvfs_share_of(inode), &node->suspicion_tick);
	smp_mb__before_atomic(); /* whoever sees the count must fetch the attributes again */
	atomic_inc(&node->invalidations);
}

static void count_new_version(struct inode *inode)
{
	struct pvfs_node *node = pvfs_node_of(inode);
	u64 version = pvfs_data_version(inode);
	unsigned long again_at = READ_ONCE(node->drop_again_at);

	if (again_at && time_after(jiffies, again_at) && xchg(&node->drop_again_at, 0))
		atomic_inc(&node->invalidations);
	/* Acquire and release: whoever finds the version counted must see the count. */
	if (version == smp_load_acquire(&node->counted_version))
		return;
	atomic_inc(&node->invalidations);
	smp_store_release(&node->counted_version, version); /* as above */
}

bool pvfs_invalidation_is_due(struct inode *inode)
{
	struct pvfs_node *node = pvfs_node_of(inode);

	count_new_version(inode);
	return atomic_read(&node->invalidations) != atomic_read(&node->invalidations_done);
}

/* Returns the count of invalidations that are done. */
static int drop_if_due(struct inode *inode)
{
	struct pvfs_node *node = pvfs_node_of(inode);
	int count;

	count_new_version(inode);
	count = atomic_read_acquire(&node->invalidations);
	if (count != atomic_read_acquire(&node->invalidations_done)) {
		pvfs_drop_pages(inode, 0, LLONG_MAX);
		/* To overwrite a higher count costs only another drop. */
		atomic_set_release(&node->invalidations_done, count);
	}
	return count;
}

void pvfs_finish_invalidation(struct inode *inode)
{
	drop_if_due(inode);
}

static bool size_is_trusted(struct inode *inode)
{
	const struct pvfs_node *node = pvfs_node_of(inode);

	return pvfs_is_fresh(inode) && !READ_ONCE(node->size_unsure) &&
	       !READ_ONCE(node->append_unchecked);
}

static int refresh_size(struct inode *inode)
{
	const struct pvfs_node *node = pvfs_node_of(inode);

	if (!pvfs_is_fresh(inode) || READ_ONCE(node->size_unsure))
		return pvfs_fetch_attributes(inode);
	return READ_ONCE(node->append_unchecked) ? pvfs_check_appends(inode) : 0;
}

int pvfs_revalidate_data(struct inode *inode)
{
	int err = refresh_size(inode);

	drop_if_due(inode);
	return err;
}

ssize_t pvfs_read_cached(struct kiocb *iocb, struct iov_iter *to)
{
	struct inode *inode = file_inode(iocb->ki_filp);
	struct pvfs_node *node = pvfs_node_of(inode);
	ssize_t result;
	int count;

	if ((iocb->ki_flags & IOCB_NOWAIT) &&
	    (!size_is_trusted(inode) || pvfs_invalidation_is_due(inode)))
		return -EAGAIN;
	result = refresh_size(inode);
	if (result)
		return result;
	count = drop_if_due(inode);
	result = filemap_read(iocb, to, 0);
	if (result < 0)
		return result;

	bool is_cut_short = iov_iter_count(to) && iocb->ki_pos >= i_size_read(inode) &&
			    iocb->ki_pos < READ_ONCE(node->host_size);

	smp_rmb(); /* the pages and the size before the count */
	if (count == atomic_read(&node->invalidations) && !is_cut_short)
		return result;
	iov_iter_revert(to, result);
	iocb->ki_pos -= result;
	return pvfs_read_from_server(iocb, to);
}

static bool size_is_suspect(struct inode *inode)
{
	const struct pvfs_node *node = pvfs_node_of(inode);
	u64 fetched = READ_ONCE(node->fetched_tick);

	return fetched <= READ_ONCE(node->suspicion_tick) ||
	       !pvfs_stands(pvfs_share_of(inode), fetched, &node->version->status);
}

vm_fault_t pvfs_fault(struct vm_fault *fault)
{
	struct inode *inode = file_inode(fault->vma->vm_file);
	struct pvfs_node *node = pvfs_node_of(inode);

	/* A second try has the new size, and raises SIGBUS if the page is past the end. */
	for (bool is_last = false;; is_last = true) {
		vm_fault_t result;
		int count;

		/* Within the size, reading the page will tell whether that is still right. */
		if ((is_last || (loff_t)fault->pgoff << PAGE_SHIFT >= i_size_read(inode)) &&
		    size_is_suspect(inode))
			pvfs_fetch_attributes(inode);
		count = drop_if_due(inode);
		result = filemap_fault(fault);
		if (is_last || !(result & VM_FAULT_LOCKED) ||
		    count == atomic_read(&node->invalidations))
			return result;
		unlock_page(fault->page);
		put_page(fault->page);
		fault->page = NULL;
	}
}

/* It may not sleep, so it leaves suspect pages to pvfs_fault(). */
vm_fault_t pvfs_map_pages(struct vm_fault *fault, pgoff_t first, pgoff_t last)
{
	if (pvfs_invalidation_is_due(file_inode(fault->vma->vm_file)))
		return 0;
	return filemap_map_pages(fault, first, last);
}

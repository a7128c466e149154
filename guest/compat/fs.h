/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* One interface to the VFS of 6.12 and later. HAVE_* come from probes.c. */
#ifndef PVFS_COMPAT_FS_H
#define PVFS_COMPAT_FS_H

#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/posix_acl_xattr.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#ifdef HAVE_FOLIO_BATCH_HEADER
#include <linux/folio_batch.h>
#else
#include <linux/pagevec.h>
#endif

/* The parameters and results of operations. */

#ifdef HAVE_REVALIDATE_WITH_NAME
#define REVALIDATE_PARAMETERS(...)                                                                 \
	struct inode *unused_directory, const struct qstr *unused_name, __VA_ARGS__
#else
#define REVALIDATE_PARAMETERS(...) __VA_ARGS__
#endif

#ifdef HAVE_CREATE_EXCLUSIVE
#define CREATE_PARAMETERS(...) __VA_ARGS__, bool unused_exclusive
#else
#define CREATE_PARAMETERS(...) __VA_ARGS__
#endif

/* For a caller that has no use for the dentry which d_splice_alias() has returned. */
static inline int drop_alias(struct dentry *alias)
{
	if (IS_ERR(alias))
		return PTR_ERR(alias);
	dput(alias);
	return 0;
}

#ifdef HAVE_MKDIR_RETURNS_DENTRY
typedef struct dentry *mkdir_result_t;
#define mkdir_result(alias) (alias)
#else
typedef int mkdir_result_t;
#define mkdir_result(alias) drop_alias(alias)
#endif

#ifdef HAVE_WRITE_BEGIN_WITH_KIOCB
typedef const struct kiocb write_source_t;
#define write_source_file(source) ((source) ? (source)->ki_filp : NULL)
#else
typedef struct file write_source_t;
#define write_source_file(source) (source)
#endif

/* `waiters` must last until d_lookup_done(). */
#ifdef HAVE_D_ALLOC_PARALLEL_WAITERS
#define begin_lookup(parent, name, waiters) d_alloc_parallel(parent, name, waiters)
#else
#define begin_lookup(parent, name, waiters) ((void)(waiters), d_alloc_parallel(parent, name))
#endif

/* A `setlease` operation that refuses. */
#ifdef HAVE_NOSETLEASE
#define NO_LEASES simple_nosetlease
#else
#define NO_LEASES NULL
#endif

/*
 * For put_page() to undo. Later kernels count no references to kmalloc's pages, and put_page()
 * passes them over. They come from a loop device, which waits for its request.
 */
static inline void hold_page(struct page *page)
{
	if (page_count(page))
		get_page(page);
}

/* By inotify or fanotify, which a kernel may lack. */
#ifdef CONFIG_FSNOTIFY
#define inode_is_watched(inode) (READ_ONCE((inode)->i_fsnotify_mask) != 0)
#else
#define inode_is_watched(inode) false
#endif

/* The rest has the newest kernel's names. */

#ifndef HAVE_ACL_TO_XATTR_ALLOCATES
static inline void *acl_to_new_xattr(struct user_namespace *users, const struct posix_acl *acl,
				     size_t *size, gfp_t gfp)
{
	void *value;

	/* The new function would take these arguments too, and leave the buffer unfilled. */
	static_assert(__same_type(posix_acl_to_xattr(NULL, NULL, NULL, 0), int));
	*size = posix_acl_xattr_size(acl->a_count);
	value = kmalloc(*size, gfp);
	if (value)
		posix_acl_to_xattr(users, acl, value, *size);
	return value;
}
#define posix_acl_to_xattr acl_to_new_xattr
#endif

#ifndef HAVE_SET_DEFAULT_D_OP
#define set_default_d_op(sb, ops) ((sb)->s_d_op = (ops))
#endif

#ifndef HAVE_WQ_PERCPU
#define WQ_PERCPU 0
#endif

#ifndef HAVE_INODE_STATE_READ
#define inode_state_read_once(inode) READ_ONCE((inode)->i_state)
#endif

#ifndef HAVE_NAME_IS_DOT_DOTDOT
#define name_is_dot_dotdot is_dot_dotdot
#endif

#endif

/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/*
 * A server's node as an inode.
 *
 * Locks are taken in this order: the inode's, the mapping's invalidate_lock, a folio's, i_lock.
 * User memory is never touched under the last three.
 */
#ifndef PVFS_FS_NODE_H
#define PVFS_FS_NODE_H

#include <linux/pagemap.h>

#include "share.h"

/* "Ticks" are values of the share's clock. They tell a reply that predates what we know. */
struct pvfs_node {
	struct inode inode;
	u64 id, generation;
	atomic64_t lookups; /* what the server has counted */
	const struct pvfs_version *version;
	unsigned long watched_at; /* under the lock of events.c */

	/* Guarded by i_lock. */
	struct list_head writers;     /* handles that can write dirty pages */
	struct pvfs_listing *listing; /* a directory's entries, or NULL */
	unsigned int changes;	      /* to the data, under way */
	u64 attributes_tick;
	u64 compared_tick;		  /* when the cached data was last checked, */
	struct timespec64 compared_mtime; /* and against what */

	/* Each is read and written whole, without a lock. */
	u64 data_tick;	       /* the end of our last change to the data */
	u64 fetched_tick;      /* of the attributes, which are stale if that is not after */
	u64 suspicion_tick;    /* our last reason to suspect a change by someone else */
	loff_t host_size;      /* the server's last word, which i_size may lag while we write */
	bool size_unsure;      /* we wrote past a hole; read() cares */
	bool append_unchecked; /* it may have landed after the host's data; likewise */
	unsigned long expiry;  /* of the attributes, in jiffies */
	unsigned long visit;   /* the system call that last looked it up */
	bool lasts;	       /* they expire only with their version */
	bool times_stale;      /* by our own doing; only stat() cares */
	bool wants_attributes; /* of a directory's entries */
	bool was_locked;
	unsigned int single_lookups; /* in a directory, since it was last read from the server */
	u64 no_xattrs_tick; /* of the attributes with which the file was found to have none */

	/* The cached pages may be read only while these are equal: see coherence.c. */
	atomic_t invalidations, invalidations_done;
	u64 counted_version;	     /* of the data, when an invalidation was last counted for it */
	unsigned long drop_again_at; /* in jiffies, or 0 */

	/* Asynchronous WRITEs whose pages are not yet dropped. A new shared mapping waits for them.
	 */
	atomic_t async_writes;

	struct mutex locking; /* keeps the server's record of file locks and ours in step */
};

static inline struct pvfs_node *pvfs_node_of(const struct inode *inode)
{
	return container_of(inode, struct pvfs_node, inode);
}

static inline struct pvfs_call *pvfs_call_on(struct inode *inode, u32 opcode, size_t in_size,
					     size_t out_size)
{
	return pvfs_call_alloc(pvfs_share_of(inode), opcode, pvfs_node_of(inode)->id, in_size,
			       out_size, 0, GFP_KERNEL | __GFP_NOWARN);
}

static inline bool pvfs_has(const struct inode *inode, u64 feature)
{
	return pvfs_share_of(inode)->features & feature;
}

static inline u64 pvfs_data_version(const struct inode *inode)
{
	u64 own = READ_ONCE(pvfs_node_of(inode)->version->content);
	u64 all = READ_ONCE(pvfs_share_of(inode)->versions.all->content);

	return max(own, all);
}

/* Past this size, a deleted file's space on the host is given back without delay. */
static inline bool pvfs_is_large(const struct inode *inode)
{
	return i_size_read(inode) >= SZ_1M;
}

/* Moves `*tick` to the present. An interrupt, or another vCPU, may have noted a later one. */
static inline void pvfs_stamp(struct pvfs_share *share, u64 *tick)
{
	u64 now = atomic64_read(&share->clock), old = READ_ONCE(*tick);

	while (old < now && !try_cmpxchg64(tick, &old, now))
		;
}

/* inode.c */
extern const struct inode_operations pvfs_file_inode_ops;

/* A call with arguments and a reply of fixed sizes. Returns 0 or an error. */
int pvfs_ask(struct inode *inode, u32 opcode, const void *in, size_t in_size, void *out,
	     size_t out_size);
unsigned long pvfs_expiry(u64 seconds, u32 nanoseconds);

/* Takes over the entry's lookup, also when it fails. `tick` is the call's `unique`. */
struct inode *pvfs_inode_get(struct super_block *sb, const struct fuse_entry_out *entry, u64 tick);

/* The same for a known inode. Returns false, and takes nothing, if the entry is another's. */
bool pvfs_inode_confirm(struct inode *inode, const struct fuse_entry_out *entry, u64 tick);
bool pvfs_is_fresh(struct inode *inode);
void pvfs_expire(struct inode *inode);

int pvfs_fetch_attributes(struct inode *inode);
/* The same, except that they are ignored if the size is the one that our appends have made. */
int pvfs_check_appends(struct inode *inode);

/* The same, if they have expired. */
int pvfs_refresh(struct inode *inode);

/* Between these, the server's word on the size may be behind. The file is at least `end` long. */
void pvfs_begin_change(struct inode *inode);
void pvfs_end_change(struct inode *inode, loff_t end);

/* With interrupts off too. */
void pvfs_note_change(struct inode *inode);

int pvfs_permission(struct mnt_idmap *idmap, struct inode *inode, int mask);
int pvfs_getattr(struct mnt_idmap *idmap, const struct path *path, struct kstat *stat, u32 mask,
		 unsigned int flags);
int pvfs_setattr(struct mnt_idmap *idmap, struct dentry *dentry, struct iattr *attr);

/* names.c */
extern const struct inode_operations pvfs_directory_inode_ops;
extern const struct dentry_operations pvfs_dentry_ops;

/* Gives an unhashed dentry the entry's inode, and returns as d_splice_alias() does. */
struct dentry *pvfs_splice_entry(struct dentry *dentry, const struct fuse_entry_out *entry,
				 u64 tick);

/* name_cache.c */

/* Gives a dentry the entry's lifetime. */
void pvfs_renew_name(struct dentry *dentry, const struct fuse_entry_out *entry, u64 tick);
void pvfs_expire_name(struct dentry *dentry);

/* `flags` are a path walk's. It does not sleep. */
bool pvfs_name_is_trusted(const struct dentry *dentry, unsigned int flags);
int pvfs_name_is_not_worth_keeping(const struct dentry *dentry);

/* listing.c */
extern const struct file_operations pvfs_directory_ops;

/* listing_cache.c. A listing is all of a directory's entries, and never changes once it is kept. */
struct pvfs_listing {
	refcount_t references;
	u64 tick; /* from before the first entry was read */
	size_t size, room;
	void *entries; /* each a fuse_dirent */
};

struct pvfs_listing *pvfs_listing_alloc(u64 tick);
/* It takes NULL too. */
void pvfs_listing_put(struct pvfs_listing *listing);

/* Returns false if there is no room, and then the listing is of no use. */
bool pvfs_listing_append(struct pvfs_listing *listing, const struct fuse_dirent *dirent);

/* Takes over the caller's reference to a complete listing. */
void pvfs_listing_keep(struct inode *directory, struct pvfs_listing *listing);

/* Returns a reference, or NULL unless the directory has a listing that still stands. */
struct pvfs_listing *pvfs_listing_get(struct inode *directory);

/* xattr.c */
extern const struct xattr_handler *const pvfs_xattr_handlers[];
ssize_t pvfs_listxattr(struct dentry *dentry, char *list, size_t size);
struct posix_acl *pvfs_get_acl(struct inode *inode, int type, bool rcu);
int pvfs_set_acl(struct mnt_idmap *idmap, struct dentry *dentry, struct posix_acl *acl, int type);

/* file.c */
extern const struct file_operations pvfs_file_ops;
u32 pvfs_open_flags(unsigned int flags);
struct pvfs_handle *pvfs_open_handle(struct inode *inode, unsigned int flags);

/* FSYNC or FSYNCDIR. */
int pvfs_sync_handle(struct inode *inode, const struct pvfs_handle *handle, int datasync);

/* Of a regular file. */
static inline struct pvfs_handle *pvfs_handle_of(const struct file *file)
{
	return file->private_data;
}

/* transfer.c */
ssize_t pvfs_read_iter(struct kiocb *iocb, struct iov_iter *to);
ssize_t pvfs_write_iter(struct kiocb *iocb, struct iov_iter *from);
ssize_t pvfs_read_from_server(struct kiocb *iocb, struct iov_iter *to);

/* READ or WRITE. The caller adds pages, and then sets the size with pvfs_transfer_seal(). */
struct pvfs_call *pvfs_transfer_alloc(struct inode *inode, struct pvfs_handle *handle, u32 opcode,
				      loff_t position, unsigned int pages, gfp_t gfp);

static inline struct pvfs_call *pvfs_transfer_seal(struct pvfs_call *call)
{
	((struct fuse_read_in *)call->in)->size = call->data_size;
	return call;
}

/* cache.c */
extern const struct address_space_operations pvfs_address_space_ops;
int pvfs_mmap(struct file *file, struct vm_area_struct *vma);

/* Writes dirty pages, and waits unless killed. The server's errors stay in the mapping. */
int pvfs_write_back(struct inode *inode, loff_t start, loff_t end);

/* Dirty pages stay. */
void pvfs_drop_pages(struct inode *inode, loff_t start, loff_t end);

/* Under the inode's lock. Between these, the server has all our writes and none can begin. */
int pvfs_quiesce(struct inode *inode);
void pvfs_resume(struct inode *inode, loff_t end);

/* coherence.c */

/* Someone else may have changed the data. With interrupts off too. */
void pvfs_suspect_change(struct inode *inode);

bool pvfs_invalidation_is_due(struct inode *inode);

/* Drops the pages if that is due. */
void pvfs_finish_invalidation(struct inode *inode);

/* Brings the attributes and the pages up to date, if they have expired or are suspect. */
int pvfs_revalidate_data(struct inode *inode);

ssize_t pvfs_read_cached(struct kiocb *iocb, struct iov_iter *to);
vm_fault_t pvfs_fault(struct vm_fault *fault);
vm_fault_t pvfs_map_pages(struct vm_fault *fault, pgoff_t first, pgoff_t last);

/* lock.c */
int pvfs_lock(struct file *file, int command, struct file_lock *lock);
int pvfs_flock(struct file *file, int command, struct file_lock *lock);

/* FLUSH, which also ends the owner's fcntl locks. */
int pvfs_flush_owner(struct file *file, fl_owner_t owner);

#endif

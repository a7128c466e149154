/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* The connection to a virtio-fs server, and the calls that are made on it. */
#ifndef PVFS_FS_SHARE_H
#define PVFS_FS_SHARE_H

#include <linux/bvec.h>
#include <linux/fs.h>
#include <linux/slab.h>
#include <uapi/linux/fuse.h>

#include "compat/fs.h"
#include "protocol/pvfs_fuse.h"
#include "ring/device.h"

#define PVFS_MAX_TAG 36
#define PVFS_MAX_PAGES 256U
#define PVFS_STRAY_BITS 8

/* A killed task waits so long for its reply, so that only a stuck server leaves calls behind. */
#define PVFS_GRACE_JIFFIES (HZ / 2)

/* versions.c's */
struct pvfs_versions {
	struct pvfs_table *table; /* NULL if the server takes none */
	unsigned int order;
	const struct pvfs_version *all; /* the table's, or one that never moves */
	u64 silence_tick;		/* when the heartbeat was last missed */
	u64 heartbeat;
	struct pvfs_call *attaching;
	struct delayed_work check;
};

/* events.c's */
struct pvfs_events {
	struct super_block *sb;
	struct mutex lock;    /* keeps `inodes` and the server's subscriptions in step */
	struct xarray inodes; /* by node, each with a reference */
	struct delayed_work poll;
	unsigned long swept_at;
	u32 host_cookie, cookie; /* of the last rename */
};

/* It lives as long as its superblock. */
struct pvfs_share {
	struct pvfs_device device;
	char tag[PVFS_MAX_TAG + 1];
	u64 features; /* FUSE_INIT's flags */
	unsigned int max_pages;
	bool lacks_xattrs;
	atomic64_t clock; /* the last call's `unique` */
	u64 lock_tick;	  /* ends all time-outs that began before it: see lock.c */
	struct pvfs_versions versions;
	struct pvfs_events events;

	/* Abandoned calls that may yet change a node, by the hash of its id. */
	atomic_t strays[1 << PVFS_STRAY_BITS];

	/* Guards the next three. Taken with interrupts off. */
	spinlock_t errands_lock;
	struct list_head errands;
	struct pvfs_call *forgets; /* a batch that still has room */
	bool errands_overdue;
	struct timer_list errands_timer;
	struct work_struct errands_work;

	/* Guards stopping the device, and what the monitor keeps. */
	struct mutex stopping;
	bool stopped;
	unsigned int timeout_s, silent_s, answers;
	struct delayed_work monitor;
	struct rcu_head rcu;
};

/* A file or directory that is open on the server. Whoever drops the last reference closes it. */
struct pvfs_handle {
	refcount_t references;
	u64 id;
	u64 tick;  /* of the call that opened it, or 0 */
	u32 flags; /* FOPEN_* */
	bool written, locked;
	struct list_head link; /* in its node's `writers` */
	struct pvfs_call *release;
};

/* What keeps a call's pages in place. */
enum pvfs_hold { PVFS_HOLD_NONE, PVFS_HOLD_PIN, PVFS_HOLD_REFERENCE };

/* One request and its reply, in one allocation with all that the device may touch but pages. */
struct pvfs_call {
	struct pvfs_request request;
	struct pvfs_share *share;
	refcount_t references;
	atomic_t state;
	int result; /* the size of the reply, or an error */

	struct pvfs_handle *handle; /* kept open once nobody waits for the call */
	bool holds_handle;
	u64 other_node; /* a second one that it changes */
	void (*end)(struct pvfs_call *call);
	void *context;
	struct work_struct work;

	struct bio_vec *pages; /* the data of READ or WRITE */
	unsigned int page_count, page_room, data_size;
	enum pvfs_hold hold;

	unsigned int in_size, out_size;
	struct fuse_out_header *reply;
	void *in, *out; /* what follows each header; `in` starts as zeros */
	struct fuse_in_header header;
};

static inline struct pvfs_share *pvfs_share_of(const struct inode *inode)
{
	return inode->i_sb->s_fs_info;
}

/* A killed task closes its files with no signal pending, and cannot be killed again. */
static inline bool pvfs_is_dying(void)
{
	return (current->flags & PF_EXITING) && (current->flags & PF_SIGNALED);
}

/* super.c */
extern struct workqueue_struct *pvfs_workqueue;

/* claim.c */
extern struct virtio_driver pvfs_share_driver;

/* Takes the device with the share's tag from its driver. */
int pvfs_claim(struct pvfs_share *share);

/* Fails the calls that remain, and hands the device back. */
void pvfs_unclaim(struct pvfs_share *share);

/* call.c */
extern const struct pvfs_queue_ops pvfs_share_queue_ops;

struct pvfs_call *pvfs_call_alloc(struct pvfs_share *share, u32 opcode, u64 node, size_t in_size,
				  size_t out_size, unsigned int page_room, gfp_t gfp);

/* With interrupts off too, unless it has pinned pages. */
void pvfs_call_put(struct pvfs_call *call);
DEFINE_FREE(pvfs_call, struct pvfs_call *, if (_T) pvfs_call_put(_T))

static inline void pvfs_call_add_page(struct pvfs_call *call, struct page *page, size_t size,
				      size_t offset)
{
	bvec_set_page(&call->pages[call->page_count++], page, size, offset);
	call->data_size += size;
}

/*
 * Waits for the reply, and returns its size or an error. After -EINTR the task has been killed, and
 * the server may still carry the call out: later calls on the same node wait for that.
 */
int pvfs_call_run(struct pvfs_call *call);

/*
 * Does not wait for the reply: the caller goes on to one of poll.h's functions. `end` gets the
 * caller's reference, with interrupts off.
 */
void pvfs_call_start(struct pvfs_call *call, void (*end)(struct pvfs_call *call));

/* The same, for a call that depends on no other and whose reply does not matter. */
void pvfs_call_post(struct pvfs_call *call);

/* errands.c. All but the first two may be called with interrupts off. */
void pvfs_errands_init(struct pvfs_share *share);
void pvfs_errands_destroy(struct pvfs_share *share);
void pvfs_errands_post(struct pvfs_share *share);
void pvfs_forget(struct pvfs_share *share, u64 node, u64 lookups);
void pvfs_hasten_forgets(struct pvfs_share *share);
void pvfs_handle_put(struct pvfs_handle *handle);

/* Comes before the call that opens it, so that no failure can follow that. */
struct pvfs_handle *pvfs_handle_alloc(struct pvfs_share *share, bool is_directory);
void pvfs_handle_opened(struct pvfs_handle *handle, u64 node, const struct fuse_open_out *out);
DEFINE_FREE(pvfs_handle, struct pvfs_handle *, if (!IS_ERR_OR_NULL(_T)) pvfs_handle_put(_T))

/* Gives back the nodes and the handle in a reply that nobody has waited for. It may sleep. */
void pvfs_disown_reply(struct pvfs_call *call);

/* versions.c */
int pvfs_versions_start(struct pvfs_share *share);
void pvfs_versions_stop(struct pvfs_share *share);

/* After the device's reset, and once no path walk can be looking at the table. */
void pvfs_versions_free(struct pvfs_share *share);
bool pvfs_has_versions(const struct pvfs_share *share);

/* Whether a reply with that lifetime expires only with its version. */
static inline bool pvfs_lasts(const struct pvfs_share *share, u64 seconds)
{
	return seconds == PVFS_UNTIL_CHANGED && pvfs_has_versions(share);
}

/* Never NULL. */
const struct pvfs_version *pvfs_version_of(const struct pvfs_share *share, u64 node);

/* Whether the reply to the call of that tick still stands. `version` is a node's. */
static inline bool pvfs_stands(const struct pvfs_share *share, u64 tick, const u64 *version)
{
	return tick > READ_ONCE(*version) && tick > READ_ONCE(share->versions.all->status) &&
	       tick > READ_ONCE(share->versions.silence_tick);
}

/* events.c */
void pvfs_events_start(struct super_block *sb);

/* Before the superblock's inodes are evicted. */
void pvfs_events_stop(struct pvfs_share *share);

/* The caller has been found to have the right to read the file, for some purpose. */
void pvfs_subscribe_if_watching(struct inode *inode);

/* listing.c */
void pvfs_disown_listing(struct pvfs_call *call);

#endif

// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * Others' changes, as events for inotify.
 *
 * Linux tells a file system of no new watch, but it asks whether the caller may read the file. We
 * subscribe then, and unsubscribe once the inode has had no watch for a while.
 *
 * A timer looks for events while there are subscriptions. A request that waited for them on a ring
 * would keep its vCPU's tasks from polling in place.
 */
#include <asm/syscall.h>
#include <linux/compat.h>
#include <linux/fsnotify.h>
#include <linux/sched/task_stack.h>

#include "node.h"

#define POLL_JIFFIES DIV_ROUND_UP(HZ, 50)
#define SWEEP_JIFFIES HZ
/* With the call, it fills an allocation of 16 KiB. */
#define EVENTS_SIZE (SZ_16K - 512)
#define READS_AT_ONCE 64

static bool is_adding_watch(void)
{
	int call;

	if ((current->flags & (PF_KTHREAD | PF_IO_WORKER)) || current->in_execve)
		return false;
	call = syscall_get_nr(current, task_pt_regs(current));
	/* A 32-bit program has other numbers. A wrong guess costs only two requests. */
	return call == __NR_inotify_add_watch || call == __NR_fanotify_mark || in_compat_syscall();
}

/* A file that goes by time-outs would otherwise look unchanged to whoever gets the event. */
static void expire_file(struct inode *inode, u32 mask)
{
	pvfs_expire(inode);
	if (S_ISREG(inode->i_mode) && (mask & (FS_MODIFY | FS_CLOSE_WRITE)))
		pvfs_suspect_change(inode);
}

void pvfs_subscribe_if_watching(struct inode *inode)
{
	struct pvfs_share *share = pvfs_share_of(inode);
	struct pvfs_events *events = &share->events;
	struct pvfs_node *node = pvfs_node_of(inode);
	int err;

	if (!share->versions.table || !is_adding_watch() ||
	    !(S_ISDIR(inode->i_mode) || S_ISREG(inode->i_mode)) ||
	    mutex_lock_killable(&events->lock))
		return;
	/* First, since the server may carry out the call of a task that is killed. */
	err = xa_insert(&events->inodes, node->id, inode, GFP_KERNEL);
	if (!err)
		ihold(inode);
	if (!err || err == -EBUSY)
		err = pvfs_ask(inode, PVFS_SUBSCRIBE, NULL, 0, NULL, 0);
	/* What has changed before now gets no event. */
	if (!READ_ONCE(node->lasts))
		expire_file(inode, FS_MODIFY);
	node->watched_at = jiffies;
	queue_delayed_work(system_long_wq, &events->poll, POLL_JIFFIES);
	mutex_unlock(&events->lock);
	/* The watch still reports this guest's own changes. */
	if (err && err != -EINTR)
		pr_warn_ratelimited("pvfs: %s: a watch will miss the host's changes: error %d\n",
				    share->tag, err);
}

static void unsubscribe_unwatched(struct pvfs_events *events)
{
	struct inode *inode;
	unsigned long id;

	xa_for_each(&events->inodes, id, inode)
	{
		cond_resched();
		if (inode_is_watched(inode))
			continue;
		scoped_guard(mutex, &events->lock) {
			/* A caller of inotify_add_watch() adds its mark just after we have
			 * subscribed. */
			if (time_before(jiffies, pvfs_node_of(inode)->watched_at + SWEEP_JIFFIES) ||
			    inode_is_watched(inode))
				break;
			xa_erase(&events->inodes, id);
			pvfs_ask(inode, PVFS_UNSUBSCRIBE, NULL, 0, NULL, 0);
			iput(inode);
		}
	}
}

static void expire_child(struct inode *directory, struct qstr name, u32 mask)
{
	struct dentry *parent = d_find_any_alias(directory), *child;

	if (mask & (FS_CREATE | FS_DELETE | FS_MOVE))
		pvfs_note_change(directory);
	if (!parent)
		return;
	name.hash = full_name_hash(parent, name.name, name.len);
	child = d_lookup(parent, &name);
	if (child) {
		struct inode *inode = d_inode_rcu(child);

		pvfs_expire_name(child);
		/* Our reference keeps a positive dentry positive. */
		if (inode)
			expire_file(inode, mask);
		dput(child);
	}
	dput(parent);
}

/* `child` stands in for the file, which may be gone. Its own watchers get an event of their own. */
static void report_in_directory(struct pvfs_events *events, struct inode *directory,
				const struct pvfs_event *event, struct inode *child)
{
	static const u32 order[] = { FS_CREATE,	     FS_MOVED_TO,   FS_MODIFY, FS_ATTRIB,
				     FS_CLOSE_WRITE, FS_MOVED_FROM, FS_DELETE };
	const struct qstr name = QSTR_INIT(event->name, event->name_size - 1);

	expire_child(directory, name, event->mask);
	if ((event->mask & FS_MOVE) && (event->cookie != events->host_cookie || !events->cookie)) {
		events->host_cookie = event->cookie;
		events->cookie = fsnotify_get_cookie();
	}
	for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
		u32 mask = order[i] | (event->mask & FS_ISDIR);

		if (!(event->mask & order[i]))
			continue;
		if (mask & (FS_CREATE | FS_DELETE | FS_MOVE))
			fsnotify_name(mask, child, FSNOTIFY_EVENT_INODE, directory, &name,
				      mask & FS_MOVE ? events->cookie : 0);
		else
			fsnotify(mask | FS_EVENT_ON_CHILD, child, FSNOTIFY_EVENT_INODE, directory,
				 &name, child, 0);
	}
}

/* As on a local disk, the event comes when the last dentry goes, and so after the last close. */
static void report_if_deleted(struct inode *inode)
{
	struct dentry *alias;

	if (pvfs_fetch_attributes(inode) || inode->i_nlink)
		return;
	alias = d_find_any_alias(inode);
	if (!alias) {
		fsnotify_inoderemove(inode);
		return;
	}
	if (!IS_ROOT(alias))
		d_invalidate(alias);
	shrink_dcache_parent(alias);
	dput(alias);
	d_prune_aliases(inode);
}

static void report_on_file(struct inode *inode, u32 mask)
{
	static const u32 order[] = { FS_MODIFY, FS_ATTRIB, FS_CLOSE_WRITE, FS_MOVE_SELF };

	expire_file(inode, mask);
	for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
		if (mask & order[i])
			fsnotify_inode(inode, order[i]);
	}
	if (mask & FS_DELETE_SELF)
		report_if_deleted(inode);
}

/* Linux passes on no event that a watch has not asked for, and none can ask for an overflow. */
static void report_overflow(struct pvfs_events *events)
{
	struct inode *inode;
	unsigned long id;

	xa_for_each(&events->inodes, id, inode)
	{
		expire_file(inode, FS_MODIFY);
		fsnotify_inode(inode, FS_Q_OVERFLOW | FS_MODIFY | FS_ATTRIB | FS_CLOSE_WRITE);
		cond_resched();
	}
}

/* Returns NULL at the end, or at a malformed one. */
static const struct pvfs_event *next_event(const struct pvfs_call *call, unsigned int *at)
{
	const struct pvfs_event *event = call->out + *at;

	if (*at + sizeof(*event) > call->result || event->name_size > NAME_MAX + 1 ||
	    *at + pvfs_event_size(event->name_size) > call->result ||
	    (event->name_size && strnlen(event->name, event->name_size) != event->name_size - 1))
		return NULL;
	*at += pvfs_event_size(event->name_size);
	return event;
}

/* Only the worker removes inodes from the set, so it needs no lock to use them. */
static int read_events(struct pvfs_share *share)
{
	struct pvfs_events *events = &share->events;
	struct pvfs_call *call __free(pvfs_call) =
		pvfs_call_alloc(share, PVFS_READ_EVENTS, 0, sizeof(struct fuse_read_in),
				EVENTS_SIZE, 0, GFP_KERNEL);
	struct inode *child = call ? new_inode(events->sb) : NULL;
	const struct pvfs_event *event;
	int size;

	if (!child)
		return -ENOMEM;
	child->i_mode = S_IFREG;
	((struct fuse_read_in *)call->in)->size = EVENTS_SIZE;
	size = pvfs_call_run(call);
	for (unsigned int at = 0; size > 0 && (event = next_event(call, &at));) {
		struct inode *inode = xa_load(&events->inodes, event->node);

		if (event->mask & FS_Q_OVERFLOW)
			report_overflow(events);
		else if (inode && !event->name_size)
			report_on_file(inode, event->mask);
		else if (inode && S_ISDIR(inode->i_mode))
			report_in_directory(events, inode, event, child);
	}
	iput(child);
	return size;
}

static void poll_events(struct work_struct *work)
{
	struct pvfs_share *share = container_of(work, struct pvfs_share, events.poll.work);
	struct pvfs_events *events = &share->events;

	for (int i = 0; i < READS_AT_ONCE && READ_ONCE(share->versions.table->has_events); i++) {
		if (read_events(share) <= 0)
			break;
		cond_resched();
	}
	if (time_after(jiffies, events->swept_at + SWEEP_JIFFIES)) {
		unsubscribe_unwatched(events);
		events->swept_at = jiffies;
	}
	if (!xa_empty(&events->inodes))
		queue_delayed_work(system_long_wq, &events->poll, POLL_JIFFIES);
}

void pvfs_events_start(struct super_block *sb)
{
	struct pvfs_events *events = &((struct pvfs_share *)sb->s_fs_info)->events;

	events->sb = sb;
	events->swept_at = jiffies;
	mutex_init(&events->lock);
	xa_init(&events->inodes);
	INIT_DELAYED_WORK(&events->poll, poll_events);
}

/* FUSE_DESTROY ends the subscriptions on the server. */
void pvfs_events_stop(struct pvfs_share *share)
{
	struct pvfs_events *events = &share->events;
	struct inode *inode;
	unsigned long id;

	if (!events->sb)
		return;
	cancel_delayed_work_sync(&events->poll);
	xa_for_each(&events->inodes, id, inode) iput(inode);
	xa_destroy(&events->inodes);
}

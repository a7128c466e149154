/* SPDX-License-Identifier: BSD-3-Clause */
#include "lifetimes.h"

#include <pthread.h>

#include "clock.h"
#include "options.h"
#include "pending_watches.h"
#include "pvfs_fuse.h"
#include "versions.h"
#include "writers.h"

/* Read-locked while a thread looks at a file that it has taken from a queue. */
static pthread_rwlock_t looking = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static bool is_enabled(void)
{
	return options.cache == CACHE_AUTO && options.max_watches && versions_are_attached();
}

static struct watch_state watch(struct node *node)
{
	if (!is_enabled())
		return (struct watch_state){ 0 };
	node->needs_no_promise = true;
	return watches_add(&node->watch, node->id, node->fd, &node->key, node->type);
}

static bool reports_every_change(struct node *node, struct watch_state state)
{
	if (!state.serial || !state.may_have_writer)
		return state.serial != 0;
	/* Our test would fail an open with O_NONBLOCK that came at the same instant. */
	if (state.was_just_opened || !writers_are_absent(node))
		return false;
	watches_note_no_writer(&node->watch, state);
	return true;
}

bool lifetimes_prepare(struct node *node)
{
	return reports_every_change(node, watch(node));
}

bool lifetimes_prepare_open(struct node *node)
{
	if (!is_enabled())
		return false;
	watches_read_events();
	return lifetimes_prepare(node);
}

void lifetimes_extend_attributes(struct node *node, const struct statx *status,
				 struct fuse_attr_out *out)
{
	watches_note_status(&node->watch, status);
	out->attr_valid = PVFS_UNTIL_CHANGED;
}

struct entry_lifetime lifetimes_begin_entry(struct node *parent)
{
	bool is_watched = parent->type == S_IFDIR && watch(parent).serial;

	return (struct entry_lifetime){ watches_last_serial(), is_watched, false, false, false };
}

/* The file may have changed, or lost its name, between the lookup and the watch. */
static bool look_again(const struct node *parent, const char *name, const struct node *node,
		       struct statx *status)
{
	struct statx again;

	if (name ? file_status(parent->fd, name, &again) : node_status(node, &again))
		return false;

	struct file_key key = file_key_of(&again);

	if (file_key_compare(&key, &node->key) != 0)
		return false;
	*status = again;
	return true;
}

/* Only once, so that a file which cannot be watched gets its time-outs at the next lookup. */
static bool promise_watch(const struct node *parent, const char *name, struct node *node,
			  const struct statx *status)
{
	return (node->type == S_IFREG || node->type == S_IFLNK) &&
	       node->key.device == parent->key.device &&
	       watches_have_room(pending_watches_count() + 1) &&
	       !atomic_exchange(&node->needs_no_promise, true) &&
	       pending_watches_add(parent->id, name, node->id, file_status_hash(status));
}

static bool keep_promise(const struct pending_watch *pending, const struct node *parent,
			 struct node *node)
{
	struct watch_state state = watch(node);
	struct statx status;

	if (!state.serial || !look_again(parent, pending->name, node, &status) ||
	    file_status_hash(&status) != pending->status_hash)
		return false;
	watches_note_status(&node->watch, &status);
	/* Last, since it opens the file, which a virus scanner can hold up. */
	return reports_every_change(node, state);
}

/* Returns false if none is due by then. */
static bool add_pending_watch(uint64_t now_ns)
{
	struct node *parent = NULL, *node = NULL;
	struct pending_watch pending;

	pthread_rwlock_rdlock(&looking);

	bool is_due = pending_watches_take(now_ns, &pending);

	if (is_due) {
		parent = node_get_quietly(pending.parent);
		node = node_get_quietly(pending.node);
		if (!parent || !node || !keep_promise(&pending, parent, node))
			versions_bump_status(pending.node);
	}
	pthread_rwlock_unlock(&looking);
	if (node)
		node_put(node);
	if (parent)
		node_put(parent);
	return is_due;
}

void lifetimes_add_pending_watches(void)
{
	uint64_t now_ns = clock_ns();

	add_pending_watch(UINT64_MAX);
	while (add_pending_watch(now_ns))
		;
}

void lifetimes_watch_entry(struct entry_lifetime *lifetime, const struct node *parent,
			   const char *name, struct node *node, struct statx *status)
{
	if (name && lifetime->parent_is_watched && !lifetime->is_being_written &&
	    promise_watch(parent, name, node, status)) {
		lifetime->is_watched = lifetime->attributes_last = true;
		return;
	}

	struct watch_state state = watch(node);
	bool lasts = !lifetime->is_being_written && reports_every_change(node, state);

	if (!state.serial ||
	    (state.serial > lifetime->last_serial && !look_again(parent, name, node, status)))
		return;
	/* A directory reports nothing of its own removal. */
	lifetime->is_watched = node->type != S_IFDIR;
	lifetime->attributes_last = lasts;
	watches_note_status(&node->watch, status);
}

void lifetimes_extend_entry(const struct entry_lifetime *lifetime, struct fuse_entry_out *entry)
{
	if (lifetime->parent_is_watched || lifetime->is_watched)
		entry->entry_valid = PVFS_UNTIL_CHANGED;
	if (lifetime->is_watched)
		entry->attr.flags |= PVFS_ATTR_WATCHED;
	if (lifetime->attributes_last)
		entry->attr_valid = PVFS_UNTIL_CHANGED;
}

/* It opens no file, so that the servers of two shares cannot keep each other busy. */
static bool is_unchanged(struct node *node, const struct statx *status)
{
	struct watch_state state = watches_state(&node->watch);

	if (state.may_have_writer && !(node->is_readable && reports_every_change(node, state)))
		return false;
	return !watches_status_differs(&node->watch, status);
}

/* Returns NULL, or the node for the caller to put. */
static struct node *recheck(uint64_t id, bool *is_deleted)
{
	struct node *node = node_get_quietly(id);
	struct statx status;
	bool has_status = node && node_status(node, &status) == 0;

	if (!has_status || !is_unchanged(node, &status))
		versions_bump_status(id);
	*is_deleted = has_status && node->type == S_IFREG && !status.stx_nlink;
	return node;
}

void lifetimes_recheck(uint64_t now_ns)
{
	for (uint64_t id = 1; id;) {
		struct node *node = NULL;
		bool is_deleted = false;

		pthread_rwlock_rdlock(&looking);
		id = watches_take_doubtful(now_ns);
		if (id)
			node = recheck(id, &is_deleted);
		pthread_rwlock_unlock(&looking);
		/* The guest may remember the file for ever, and our descriptor keeps its space. */
		if (is_deleted)
			node_put_and_close(node);
		else if (node)
			node_put(node);
	}
}

void lifetimes_settle(void)
{
	if (!is_enabled())
		return;
	for (unsigned int left = pending_watches_count(); left; left--)
		add_pending_watch(UINT64_MAX);
	watches_read_events();
	lifetimes_recheck(watches_all_due_ns());
	/* Other threads may still be looking at what they took before. */
	pthread_rwlock_wrlock(&looking);
	pthread_rwlock_unlock(&looking);
}

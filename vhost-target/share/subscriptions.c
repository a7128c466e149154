/* SPDX-License-Identifier: BSD-3-Clause */
#include "subscriptions.h"

#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "log.h"
#include "pvfs_fuse.h"
#include "versions.h"

#define CHANGE_EVENTS (FAN_MODIFY | FAN_ATTRIB | FAN_CLOSE_WRITE)
#define FILE_EVENTS (CHANGE_EVENTS | FAN_MOVE_SELF)
#define DIRECTORY_EVENTS (FILE_EVENTS | NAME_EVENTS | FAN_ONDIR | FAN_EVENT_ON_CHILD)
#define QUEUE_BYTES (1U << 20)

/* NOLINTNEXTLINE(misc-redundant-expression) */
_Static_assert(CHANGE_EVENTS == (IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE) &&
		       FAN_CREATE == IN_CREATE && FAN_DELETE == IN_DELETE &&
		       FAN_MOVE_SELF == IN_MOVE_SELF && FAN_ONDIR == IN_ISDIR,
	       "these are passed on as they are");

struct subscription {
	struct file_id id;
	struct node *node;
	uint64_t node_id, events;
};

/* Guards all below. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int group = -1;
static void *by_id;
static unsigned int count, limit;
static _Alignas(struct pvfs_event) char queue[QUEUE_BYTES];
static size_t queued;
static bool has_overflowed; /* since the last event in the queue */
static uint32_t last_cookie;

void subscriptions_set_limit(unsigned int most)
{
	limit = most;
}

int subscriptions_start(void)
{
	pthread_mutex_lock(&lock);

	int rc = group < 0 ? file_events_open() : group;

	if (rc >= 0)
		group = rc;
	pthread_mutex_unlock(&lock);
	return rc;
}

static struct subscription *find(const struct file_id *id)
{
	struct subscription **found = (struct subscription **)tfind(id, &by_id, file_id_compare);

	return found ? *found : NULL;
}

static int identify(int fd, struct file_id *id)
{
	struct file_system file_system;
	int rc = file_system_of(fd, &file_system);

	return rc ? rc : file_id_of(fd, file_system.id, id);
}

static int insert(const struct subscription *wanted, int fd)
{
	const struct subscription *known = find(&wanted->id);

	if (known)
		return known->node == wanted->node ? 0 : -EEXIST;
	if (count >= limit)
		return -ENOSPC;

	struct subscription *subscription = malloc(sizeof(*subscription));
	int rc = subscription ? file_events_add_mark(group, fd, wanted->events) : -ENOMEM;

	if (rc) {
		free(subscription);
		return rc;
	}
	*subscription = *wanted;
	if (!tsearch(subscription, &by_id, file_id_compare)) {
		file_events_remove_mark(group, fd, wanted->events);
		free(subscription);
		return -ENOMEM;
	}
	count++;
	return 1;
}

int subscriptions_add(struct node *node, uint64_t id, int fd, mode_t type)
{
	struct subscription wanted = { .node = node,
				       .node_id = id,
				       .events = type == S_IFDIR ? DIRECTORY_EVENTS : FILE_EVENTS };
	int rc = type == S_IFDIR || type == S_IFREG ? identify(fd, &wanted.id) : -EINVAL;

	if (rc)
		return rc;
	pthread_mutex_lock(&lock);
	rc = insert(&wanted, fd);
	pthread_mutex_unlock(&lock);
	if (rc == -ENOSPC)
		say(LEVEL_WARN,
		    "the guest watches too many files with inotify: raise --max-watches, "
		    "--rlimit-nofile or fs.fanotify.max_user_marks");
	return rc;
}

bool subscriptions_remove(const struct node *node, int fd)
{
	struct file_id id;

	if (identify(fd, &id))
		return false;
	pthread_mutex_lock(&lock);

	struct subscription *subscription = find(&id);
	bool is_removed = subscription && subscription->node == node &&
			  file_events_remove_mark(group, fd, subscription->events);

	if (is_removed) {
		tdelete(subscription, &by_id, file_id_compare);
		free(subscription);
		count--;
	}
	pthread_mutex_unlock(&lock);
	return is_removed;
}

void subscriptions_remove_all(void (*release)(struct node *node))
{
	pthread_mutex_lock(&lock);

	void *removed = by_id;

	if (count)
		file_events_remove_all_marks(group);
	by_id = NULL;
	count = 0;
	queued = 0;
	has_overflowed = false;
	versions_set_has_events(false);
	pthread_mutex_unlock(&lock);

	while (removed) {
		struct subscription *subscription = *(struct subscription **)removed;

		tdelete(subscription, &removed, file_id_compare);
		release(subscription->node);
		free(subscription);
	}
}

/* The end of the queue is kept for the news that it is full. */
static void enqueue(uint64_t node, const char *name, uint32_t mask, uint32_t cookie)
{
	struct pvfs_event event = { node, mask, cookie, name ? (uint32_t)strlen(name) + 1 : 0, 0 };

	if (queued + pvfs_event_size(event.name_size) + sizeof(event) > sizeof(queue))
		event = (struct pvfs_event){ .mask = IN_Q_OVERFLOW };
	if (event.mask == IN_Q_OVERFLOW &&
	    (has_overflowed || queued + sizeof(event) > sizeof(queue)))
		return;
	has_overflowed = event.mask == IN_Q_OVERFLOW;
	if (!queued)
		versions_set_has_events(true);
	memset(queue + queued, 0, pvfs_event_size(event.name_size));
	memcpy(queue + queued, &event, sizeof(event));
	if (event.name_size)
		memcpy(queue + queued + sizeof(event), name, event.name_size);
	queued += pvfs_event_size(event.name_size);
}

static void report(const struct file_id *id, const char *name, uint64_t mask, uint32_t cookie)
{
	const struct subscription *subscription = mask & ~FAN_ONDIR ? find(id) : NULL;

	if (subscription)
		enqueue(subscription->node_id, name, (uint32_t)mask, cookie);
}

/* The guest's kernel has told its programs of their own changes already. */
static void handle_event(const struct file_event *event)
{
	const struct file_place *place = &event->place, *new_place = &event->new_place;
	uint64_t mask = event->mask, is_directory = mask & FAN_ONDIR;

	if (mask & FAN_Q_OVERFLOW) {
		enqueue(0, NULL, IN_Q_OVERFLOW, 0);
		return;
	}
	if (event->is_ours)
		return;
	if (mask & FAN_RENAME) {
		last_cookie++;
		report(&place->directory, place->name, IN_MOVED_FROM | is_directory, last_cookie);
		report(&new_place->directory, new_place->name, IN_MOVED_TO | is_directory,
		       last_cookie);
		return;
	}
	report(&place->directory, place->name,
	       mask & (CHANGE_EVENTS | FAN_CREATE | FAN_DELETE | FAN_ONDIR), 0);
	report(&event->file, NULL,
	       (mask & FILE_EVENTS) | (mask & (FAN_ATTRIB | FAN_DELETE) ? IN_DELETE_SELF : 0), 0);
}

void subscriptions_read_events(void)
{
	pthread_mutex_lock(&lock);
	if (group >= 0)
		file_events_read(group, handle_event);
	pthread_mutex_unlock(&lock);
}

void subscriptions_note_removal(const struct file_id *directory)
{
	pthread_mutex_lock(&lock);
	if (find(directory)) {
		/* What happened in it comes first. */
		file_events_read(group, handle_event);
		report(directory, NULL, IN_DELETE_SELF, 0);
	}
	pthread_mutex_unlock(&lock);
}

size_t subscriptions_take_events(char *out, size_t room)
{
	size_t size = 0;

	pthread_mutex_lock(&lock);
	while (size < queued) {
		const struct pvfs_event *event = (const struct pvfs_event *)(queue + size);

		if (size + pvfs_event_size(event->name_size) > room)
			break;
		size += pvfs_event_size(event->name_size);
	}
	memcpy(out, queue, size);
	queued -= size;
	memmove(queue, queue + size, queued);
	if (!queued) {
		has_overflowed = false;
		versions_set_has_events(false);
	}
	pthread_mutex_unlock(&lock);
	return size;
}

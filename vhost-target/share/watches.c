/* SPDX-License-Identifier: BSD-3-Clause */
#include "watches.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "clock.h"
#include "file_events.h"
#include "log.h"
#include "subscriptions.h"
#include "versions.h"

#define COMMON_EVENTS (FAN_MODIFY | FAN_ATTRIB | FAN_ACCESS | FAN_MOVE_SELF | FAN_DELETE_SELF)
#define FILE_EVENTS (COMMON_EVENTS | FAN_OPEN | FAN_CLOSE_WRITE)
#define DIRECTORY_EVENTS (COMMON_EVENTS | NAME_EVENTS | FAN_ONDIR)

/* Within the second that a time-out allows, and long enough for most programs to close a file. */
#define DOUBT_NS (700 * NS_PER_MS)
#define OVERDUE_NS (50 * NS_PER_MS)
#define JUST_OPENED_NS (100 * NS_PER_MS)
#define KNOWN_FILE_SYSTEMS 64
#define LEASE_TIMES 16384

/*
 * A mark can be removed only by way of a descriptor that can be read. Without one, the watch
 * stays as an orphan, for the file's next node to adopt.
 */
struct watch {
	struct file_id id;
	struct watch_slot *slot; /* NULL for an orphan */
	uint64_t node, serial;
	mode_t type;
	bool has_twin; /* another node, whose writes do not reach this one's pages in the guest */
	uint64_t inode, leased_ns;
	uint64_t opens, opens_without_writer, opened_ns;
	uint64_t status_hash;
	uint64_t due_ns; /* 0 unless it is in `doubtful` */
	TAILQ_ENTRY(watch) link;
};

/* Guards all below, and each slot. Under it, system calls touch only local file systems. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t doubt_raised = PTHREAD_COND_INITIALIZER;
static atomic_int group = -1;
static void *by_id;
static atomic_uint count;
static unsigned int orphans;
static _Atomic uint64_t last_serial;
static TAILQ_HEAD(, watch) doubtful = TAILQ_HEAD_INITIALIZER(doubtful); /* the oldest first */

/* statfs() on a network file system is a round trip, so its answers are kept. */
static struct known_file_system {
	uint64_t mount, device;
	struct file_system file_system;
} known[KNOWN_FILE_SYSTEMS];

/* By inode number, for files whose watch has ended: a guest can end and renew one at will. */
static uint64_t lease_times[LEASE_TIMES];

int watches_start(void)
{
	pthread_mutex_lock(&lock);

	int rc = group < 0 ? file_events_open() : group;

	if (rc >= 0)
		group = rc;
	pthread_mutex_unlock(&lock);
	return rc;
}

static uint64_t events_of(mode_t type)
{
	return type == S_IFDIR ? DIRECTORY_EVENTS : FILE_EVENTS;
}

static struct watch *find(const struct file_id *id)
{
	struct watch **found =
		id->size ? (struct watch **)tfind(id, &by_id, file_id_compare) : NULL;

	return found ? *found : NULL;
}

static void end_doubt(struct watch *watch)
{
	if (watch->due_ns)
		TAILQ_REMOVE(&doubtful, watch, link);
	watch->due_ns = 0;
}

static void raise_doubt(struct watch *watch)
{
	if (watch->due_ns)
		return;
	if (TAILQ_EMPTY(&doubtful))
		pthread_cond_signal(&doubt_raised);
	watch->due_ns = clock_ns() + DOUBT_NS;
	TAILQ_INSERT_TAIL(&doubtful, watch, link);
}

/* For a watch that is no longer in `by_id`. */
static void free_watch(void *item)
{
	struct watch *watch = item;
	uint64_t *leased_ns = &lease_times[watch->inode % LEASE_TIMES];

	*leased_ns = MAX(*leased_ns, watch->leased_ns);
	end_doubt(watch);
	if (watch->slot)
		watch->slot->watch = NULL;
	else
		orphans--;
	count--;
	free(watch);
}

static void delete_watch(struct watch *watch)
{
	tdelete(watch, &by_id, file_id_compare);
	free_watch(watch);
}

/* A file's data is dropped when it gets its next watch. */
static void remove_all(void)
{
	versions_bump_all(false);
	memset(known, 0, sizeof(known));
	if (!count)
		return;
	file_events_remove_all_marks(group);
	tdestroy(by_id, free_watch);
	by_id = NULL;
}

void watches_remove_all(void)
{
	pthread_mutex_lock(&lock);
	remove_all();
	pthread_mutex_unlock(&lock);
}

void watches_remove(struct watch_slot *slot, int fd)
{
	if (group < 0)
		return;
	pthread_mutex_lock(&lock);

	struct watch *watch = slot->watch;

	if (watch && fd >= 0 && file_events_remove_mark(group, fd, events_of(watch->type))) {
		delete_watch(watch);
	} else if (watch) {
		end_doubt(watch);
		slot->watch = NULL;
		watch->slot = NULL;
		orphans++;
	}
	pthread_mutex_unlock(&lock);
}

static void report_limit(const char *limit)
{
	static bool has_reported;

	if (!has_reported)
		say(LEVEL_WARN, "%s is reached: the guest caches further files for a second only",
		    limit);
	has_reported = true;
}

static bool make_room(void)
{
	if (count < options.max_watches)
		return true;
	if (orphans && orphans >= count / 4) {
		remove_all();
		return true;
	}
	report_limit("--max-watches");
	return false;
}

/* Returns an orphan, or NULL. */
static struct watch *make_watch(const struct file_id *id, int fd, mode_t type)
{
	struct watch *watch = calloc(1, sizeof(*watch));
	int rc = watch ? file_events_add_mark(group, fd, events_of(type)) : -ENOMEM;

	if (rc == -ENOSPC)
		report_limit("fs.fanotify.max_user_marks");
	if (rc) {
		free(watch);
		return NULL;
	}
	watch->id = *id;
	watch->type = type;
	if (!tsearch(watch, &by_id, file_id_compare)) {
		file_events_remove_mark(group, fd, events_of(type));
		free(watch);
		return NULL;
	}
	count++;
	orphans++;
	return watch;
}

/* Drops the lock for a while. */
static bool find_file_system(int fd, const struct file_key *key, struct file_system *out)
{
	struct known_file_system *entry = &known[(key->mount + key->device) % KNOWN_FILE_SYSTEMS];

	if (entry->mount == key->mount && entry->device == key->device) {
		*out = entry->file_system;
		return true;
	}
	pthread_mutex_unlock(&lock);

	int rc = file_system_of(fd, out);

	pthread_mutex_lock(&lock);
	if (!rc)
		*entry = (struct known_file_system){ key->mount, key->device, *out };
	return !rc;
}

/* Adding or removing its key changes names, with no event. */
static bool is_encrypted(int fd, const struct file_system *file_system)
{
	struct statx status;

	return file_system->can_encrypt &&
	       (file_status(fd, "", &status) || (status.stx_attributes & STATX_ATTR_ENCRYPTED));
}

static void add(struct watch_slot *slot, uint64_t node, int fd, const struct file_key *key,
		mode_t type)
{
	struct file_system file_system;
	struct file_id id;

	if (!find_file_system(fd, key, &file_system) || !file_system.is_local || slot->watch ||
	    is_encrypted(fd, &file_system) || file_id_of(fd, file_system.id, &id))
		return;

	struct watch *watch = find(&id);

	/* A file that two mounts show has two nodes, and only one of them gets the watch. */
	if (watch && watch->slot) {
		watch->has_twin = true;
		return;
	}
	/* An orphan's mark may be on a copy of this file system, whose files have the same ids. */
	if (watch && file_events_add_mark(group, fd, events_of(type)))
		return;
	if (!watch && make_room())
		watch = make_watch(&id, fd, type);
	if (!watch)
		return;
	orphans--;
	slot->watch = watch;
	watch->slot = slot;
	watch->node = node;
	watch->serial = ++last_serial;
	if (type == S_IFREG) {
		watch->inode = key->inode;
		watch->opened_ns =
			MAX(watch->opened_ns,
			    MAX(watch->leased_ns, lease_times[key->inode % LEASE_TIMES]));
		watch->opens++;
		versions_bump_data_only(node);
	}
}

static struct watch_state state_of(const struct watch *watch)
{
	if (!watch)
		return (struct watch_state){ 0 };
	return (struct watch_state){ watch->serial, watch->opens,
				     watch->opens != watch->opens_without_writer,
				     watch->opened_ns &&
					     clock_ns() < watch->opened_ns + JUST_OPENED_NS };
}

struct watch_state watches_add(struct watch_slot *slot, uint64_t node, int fd,
			       const struct file_key *key, mode_t type)
{
	pthread_mutex_lock(&lock);
	if (!slot->watch && group >= 0 && (type == S_IFREG || type == S_IFDIR || type == S_IFLNK))
		add(slot, node, fd, key, type);

	struct watch_state state = state_of(slot->watch);

	pthread_mutex_unlock(&lock);
	return state;
}

struct watch_state watches_state(const struct watch_slot *slot)
{
	pthread_mutex_lock(&lock);

	struct watch_state state = state_of(slot->watch);

	pthread_mutex_unlock(&lock);
	return state;
}

bool watches_have_room(unsigned int more)
{
	return count + more <= options.max_watches;
}

uint64_t watches_last_serial(void)
{
	return last_serial;
}

void watches_note_no_writer(const struct watch_slot *slot, struct watch_state state)
{
	pthread_mutex_lock(&lock);
	if (slot->watch && slot->watch->serial == state.serial) {
		slot->watch->opens_without_writer = state.opens;
		slot->watch->leased_ns = clock_ns();
	}
	pthread_mutex_unlock(&lock);
}

void watches_note_status(const struct watch_slot *slot, const struct statx *status)
{
	pthread_mutex_lock(&lock);
	if (slot->watch)
		slot->watch->status_hash = file_status_hash(status);
	pthread_mutex_unlock(&lock);
}

bool watches_status_differs(const struct watch_slot *slot, const struct statx *status)
{
	pthread_mutex_lock(&lock);

	bool differs = slot->watch && slot->watch->status_hash != file_status_hash(status);

	pthread_mutex_unlock(&lock);
	return differs;
}

static void note_name_change(const struct file_place *place)
{
	const struct watch *watch = find(&place->directory);

	if (watch && watch->slot)
		versions_bump_content(watch->node);
}

/* The guest keeps its pages in step with its own writes, which must not make it drop them. */
static void note_file_event(struct watch *watch, const struct file_event *event)
{
	const uint64_t moves = FAN_MOVE_SELF | FAN_DELETE | FAN_DELETE_SELF;
	uint64_t others =
		event->is_ours ? event->mask & (watch->has_twin ? FAN_MODIFY : 0) : event->mask;

	/* A directory that has moved has another "..". */
	if (watch->type == S_IFDIR ? event->mask & moves : others & (FAN_MODIFY | FAN_CLOSE_WRITE))
		versions_bump_content(watch->node);
	else if ((event->mask & (moves | FAN_ATTRIB | FAN_CLOSE_WRITE)) || (others & FAN_MODIFY))
		versions_bump_status(watch->node);
	if (watch->type == S_IFREG && (others & FAN_OPEN)) {
		watch->opens++;
		watch->opened_ns = clock_ns();
	}
	/* FAN_ATTRIB may be the loss of the last name, after which we should close the file. */
	if ((others & (FAN_OPEN | FAN_ACCESS | FAN_ATTRIB)) ||
	    (event->is_ours && (event->mask & FAN_MODIFY)))
		raise_doubt(watch);
}

static void handle_event(const struct file_event *event)
{
	if (event->mask & FAN_Q_OVERFLOW) {
		say(LEVEL_INFO,
		    "the host has dropped reports of changes: the guest's cache is void");
		versions_bump_all(true);
		remove_all();
		return;
	}
	if (event->mask & NAME_EVENTS) {
		note_name_change(&event->place);
		note_name_change(&event->new_place);
	}

	struct watch *watch = find(&event->file);

	if (watch && watch->slot)
		note_file_event(watch, event);
	/* The kernel has removed its mark. */
	if (watch && (event->mask & FAN_DELETE_SELF))
		delete_watch(watch);
	if ((event->mask & FAN_DELETE) && (event->mask & FAN_ONDIR) && !event->is_ours)
		subscriptions_note_removal(&event->file);
}

void watches_read_events(void)
{
	if (group < 0)
		return;
	pthread_mutex_lock(&lock);
	file_events_read(group, handle_event);
	pthread_mutex_unlock(&lock);
}

uint64_t watches_take_doubtful(uint64_t now_ns)
{
	uint64_t node = 0;

	pthread_mutex_lock(&lock);

	struct watch *oldest = TAILQ_FIRST(&doubtful);

	if (oldest && oldest->due_ns <= now_ns) {
		node = oldest->node;
		end_doubt(oldest);
	}
	pthread_mutex_unlock(&lock);
	return node;
}

bool watches_are_overdue(void)
{
	pthread_mutex_lock(&lock);

	const struct watch *oldest = TAILQ_FIRST(&doubtful);
	bool is_overdue = oldest && clock_ns() > oldest->due_ns + OVERDUE_NS;

	pthread_mutex_unlock(&lock);
	return is_overdue;
}

uint64_t watches_all_due_ns(void)
{
	return clock_ns() + DOUBT_NS;
}

void watches_wait_for_doubtful(void)
{
	pthread_mutex_lock(&lock);
	while (TAILQ_EMPTY(&doubtful))
		pthread_cond_wait(&doubt_raised, &lock);

	uint64_t due_ns = TAILQ_FIRST(&doubtful)->due_ns, now_ns = clock_ns();

	pthread_mutex_unlock(&lock);
	if (due_ns > now_ns)
		poll(NULL, 0, (int)((due_ns - now_ns) / NS_PER_MS) + 1);
}

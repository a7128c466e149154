/* SPDX-License-Identifier: BSD-3-Clause */
#include "locks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/param.h>

#include "deadlocks.h"
#include "lifetimes.h"
#include "lock_description.h"
#include "operations.h"

#define MAX_OWNERS_OF_A_FILE 4096

struct lock_owner {
	struct lock_holder holder;
	const struct handle *handle; /* that it ends with; only compared */
	atomic_uint references;
	LIST_ENTRY(lock_owner) link;

	pthread_mutex_t changing; /* guards the rest */
	struct lock_description description;
	/* What it holds, in order. For limiting the kernel's memory, and finding deadlocks. */
	struct fuse_file_lock *ranges;
	long count;
};

/* Guards every node's lists of holders, and each `struct lock_holder`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_long all_ranges;

static void put_owner(struct lock_owner *owner)
{
	if (--owner->references)
		return;
	lock_description_close(&owner->description);
	descriptors_give_back(1);
	all_ranges -= owner->count;
	free(owner->ranges);
	free(owner);
}

/* If there is none, `candidate` becomes the one, unless it is NULL. */
static struct lock_owner *get_owner(struct node *node, uint64_t id, struct lock_owner *candidate)
{
	struct lock_owner *owner;
	unsigned int others = 0;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(owner, &node->lock_owners, link) {
		if (owner->holder.owner == id)
			break;
		others++;
	}
	if (!owner && candidate && others < MAX_OWNERS_OF_A_FILE) {
		owner = candidate;
		owner->references++;
		LIST_INSERT_HEAD(&node->lock_owners, owner, link);
	}
	if (owner)
		owner->references++;
	pthread_mutex_unlock(&lock);
	return owner;
}

static struct lock_owner *make_owner(const struct handle *handle, uint64_t id)
{
	struct lock_owner *made = malloc(sizeof(*made));

	if (!made || !descriptors_take(1)) {
		free(made);
		return NULL;
	}
	*made = (struct lock_owner){ .holder.owner = id,
				     .handle = handle,
				     .references = 1,
				     .changing = PTHREAD_MUTEX_INITIALIZER,
				     .description.fd = -1 };

	struct lock_owner *owner = get_owner(handle->node, id, made);

	put_owner(made);
	return owner; /* NOLINT(clang-analyzer-unix.Malloc): it does not follow the count */
}

/* By `handle`, or else by `id`. */
static void drop_owners(struct node *node, const struct handle *handle, uint64_t id)
{
	for (;;) {
		struct lock_owner *owner;

		pthread_mutex_lock(&lock);
		LIST_FOREACH(owner, &node->lock_owners, link) {
			/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it was unlisted first */
			if (handle ? owner->handle == handle : owner->holder.owner == id)
				break;
		}
		if (owner)
			LIST_REMOVE(owner, link);
		pthread_mutex_unlock(&lock);
		if (!owner)
			return;
		put_owner(owner);
	}
}

/* A lock outlasts its taker's descriptor in whoever else has one: most likely the file's opener. */
static void pass_on(struct lock_holder *holder, const struct handle *handle, uint32_t closer)
{
	if (holder->task != closer)
		return;
	holder->task = closer == handle->opener ? 0 : handle->opener;
	holder->inherited = true;
}

void locks_note_close(struct handle *handle, uint64_t id, uint32_t task)
{
	struct lock_owner *owner;

	drop_owners(handle->node, NULL, id);
	pthread_mutex_lock(&lock);
	pass_on(&handle->flock_holder, handle, task);
	LIST_FOREACH(owner, &handle->node->lock_owners, link) {
		if (owner->handle == handle)
			pass_on(&owner->holder, handle, task);
	}
	pthread_mutex_unlock(&lock);
}

static void record_flock(struct handle *handle, uint32_t type, uint32_t task)
{
	pthread_mutex_lock(&lock);
	if (handle->has_flock)
		LIST_REMOVE(handle, flock_link);
	handle->has_flock = type != F_UNLCK;
	handle->flock_is_exclusive = type == F_WRLCK;
	handle->flock_holder = (struct lock_holder){ .is_flock = true, .task = task };
	if (handle->has_flock)
		LIST_INSERT_HEAD(&handle->node->flock_holders, handle, flock_link);
	pthread_mutex_unlock(&lock);
}

void locks_drop_handle(struct handle *handle)
{
	deadlocks_drop_handle(handle);
	record_flock(handle, F_UNLCK, 0);
	drop_owners(handle->node, handle, 0);
}

static void append_range(struct fuse_file_lock *ranges, long *count, struct fuse_file_lock range)
{
	long last = *count - 1;

	if (range.type == F_UNLCK)
		return;
	if (last >= 0 && ranges[last].type == range.type && ranges[last].end + 1 == range.start)
		ranges[last].end = range.end;
	else
		ranges[(*count)++] = range;
}

/* `after` has room for two more than the owner has. Returns its count. */
static long apply_change(const struct lock_owner *owner, struct fuse_file_lock change,
			 struct fuse_file_lock *after)
{
	long count = 0;

	for (long i = 0; i < owner->count && owner->ranges[i].start < change.start; i++) {
		struct fuse_file_lock range = owner->ranges[i];

		range.end = MIN(range.end, change.start - 1);
		append_range(after, &count, range);
	}
	append_range(after, &count, change);
	for (long i = 0; i < owner->count; i++) {
		struct fuse_file_lock range = owner->ranges[i];

		range.start = MAX(range.start, change.end + 1);
		if (range.start <= range.end)
			append_range(after, &count, range);
	}
	return count;
}

static bool is_valid(const struct request *request)
{
	const struct fuse_file_lock *range = &request->in.lock.lk;

	return request->handle->node->type == S_IFREG && range->start <= range->end &&
	       range->end <= INT64_MAX &&
	       (range->type == F_RDLCK || range->type == F_WRLCK || range->type == F_UNLCK);
}

static struct flock to_host(const struct fuse_file_lock *range)
{
	return (struct flock){
		.l_type = (short)range->type,
		.l_start = (off_t)range->start,
		.l_len = range->end == INT64_MAX ? 0 : (off_t)(range->end - range->start + 1),
	};
}

/* What the owner has so far are read locks, so the new one can take them before the old lets go. */
static int replace_description(struct lock_owner *owner, const struct handle *handle)
{
	struct lock_description new;
	int rc = lock_description_open(&new, handle);

	for (long i = 0; i < owner->count && !rc; i++) {
		struct flock held = to_host(&owner->ranges[i]);

		rc = checked(fcntl(new.fd, F_OFD_SETLK, &held));
	}
	lock_description_close(rc ? &new : &owner->description);
	if (rc)
		return -ENOLCK;
	owner->description = new;
	pthread_mutex_lock(&lock);
	owner->handle = handle;
	pthread_mutex_unlock(&lock);
	return 0;
}

static int change_ranges(struct lock_owner *owner, const struct fuse_file_lock *change)
{
	struct fuse_file_lock *after = calloc((size_t)owner->count + 2, sizeof(*after));
	long count = after ? apply_change(owner, *change, after) : 0, growth = count - owner->count;
	struct flock wanted = to_host(change);
	int rc = -ENOLCK;

	if (after && (growth <= 0 || all_ranges + growth <= SHARE_MAX_LOCKED_RANGES))
		rc = checked(fcntl(owner->description.fd, F_OFD_SETLK, &wanted));
	if (rc) {
		free(after);
		return rc;
	}
	all_ranges += growth;
	free(owner->ranges);
	owner->ranges = reallocarray(after, (size_t)count + 1, sizeof(*after)) ?: after;
	owner->count = count;
	return 0;
}

static bool find_conflict(struct lock_owner *owner, const struct fuse_lk_in *wanted,
			  struct fuse_file_lock *conflict)
{
	bool found = false;

	/* One that is changing its locks is not stuck, and may be waiting for the host. */
	if (owner->holder.owner == wanted->owner || pthread_mutex_trylock(&owner->changing))
		return false;
	for (long i = 0; i < owner->count && !found; i++) {
		*conflict = owner->ranges[i];
		found = conflict->start <= wanted->lk.end && wanted->lk.start <= conflict->end &&
			(conflict->type == F_WRLCK || wanted->lk.type == F_WRLCK);
	}
	pthread_mutex_unlock(&owner->changing);
	return found;
}

static bool conflicts_within_guest(const struct node *node, const struct fuse_lk_in *wanted,
				   struct fuse_file_lock *conflict)
{
	struct lock_owner *owner;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(owner, &node->lock_owners, link) {
		if (find_conflict(owner, wanted, conflict))
			break;
	}
	pthread_mutex_unlock(&lock);
	return owner != NULL;
}

void locks_each_blocker(const struct handle *handle, const struct fuse_lk_in *wanted,
			void (*visit)(const struct lock_holder *holder, void *context),
			void *context)
{
	struct fuse_file_lock conflict;
	const struct handle *other;
	struct lock_owner *owner;

	pthread_mutex_lock(&lock);
	if (wanted->lk_flags & FUSE_LK_FLOCK) {
		LIST_FOREACH(other, &handle->node->flock_holders, flock_link) {
			if (other != handle &&
			    (other->flock_is_exclusive || wanted->lk.type == F_WRLCK))
				visit(&other->flock_holder, context);
		}
	} else {
		LIST_FOREACH(owner, &handle->node->lock_owners, link) {
			if (find_conflict(owner, wanted, &conflict))
				visit(&owner->holder, context);
		}
	}
	pthread_mutex_unlock(&lock);
}

static int set_range_of(struct lock_owner *owner, const struct handle *handle,
			const struct fuse_file_lock *change)
{
	struct lock_description *description = &owner->description;
	int rc = 0;

	if (description->fd < 0 && change->type == F_UNLCK)
		return 0;
	if (description->fd < 0 || (change->type == F_WRLCK && !description->is_writable))
		rc = replace_description(owner, handle);
	if (!rc)
		rc = change_ranges(owner, change);
	/* Another owner may need to borrow it. */
	if (description->lender && !owner->count)
		lock_description_close(description);
	return rc;
}

static int set_range(const struct request *request)
{
	const struct fuse_lk_in *in = &request->in.lock;
	struct lock_owner *owner = get_owner(request->handle->node, in->owner, NULL);
	struct fuse_file_lock conflict;

	if (!owner && in->lk.type == F_UNLCK)
		return 0;
	owner = owner ?: make_owner(request->handle, in->owner);
	if (!owner)
		return -ENOLCK;

	pthread_mutex_lock(&owner->changing);

	int rc = set_range_of(owner, request->handle, &in->lk);

	pthread_mutex_unlock(&owner->changing);
	if (!rc && in->lk.type != F_UNLCK) {
		pthread_mutex_lock(&lock);
		owner->holder.task = request->in.header.pid;
		owner->holder.inherited = false;
		pthread_mutex_unlock(&lock);
	}
	put_owner(owner);
	/* The owner that is in the way may also have the only description. */
	if (rc == -ENOLCK && in->lk.type != F_UNLCK &&
	    conflicts_within_guest(request->handle->node, in, &conflict))
		return -EAGAIN;
	return rc;
}

static int set_flock(const struct request *request)
{
	uint32_t type = request->in.lock.lk.type;
	int how = type == F_UNLCK ? LOCK_UN : type == F_RDLCK ? LOCK_SH : LOCK_EX;
	int rc = checked(flock(request->handle->fd, how | LOCK_NB));

	/* A flock that cannot be converted is lost. */
	record_flock(request->handle, rc ? F_UNLCK : type, request->in.header.pid);
	return rc;
}

int op_set_lock(struct request *request)
{
	const struct fuse_lk_in *in = &request->in.lock;
	bool is_flock = in->lk_flags & FUSE_LK_FLOCK,
	     waits = request->in.header.opcode == FUSE_SETLKW;

	if (!(is_flock ? options.flock : options.posix_lock))
		return -ENOSYS;
	if (!is_valid(request))
		return -EINVAL;
	if (!is_flock && in->lk.type == F_WRLCK && (request->handle->flags & O_ACCMODE) == O_RDONLY)
		return -EBADF;

	int rc = is_flock ? set_flock(request) : set_range(request);

	if (rc == -EAGAIN && waits)
		return deadlocks_note_wait(request) ? -EDEADLK : MUST_WAIT;
	if (rc || in->lk.type == F_UNLCK)
		return rc;
	lifetimes_settle();
	/* The lock stays taken meanwhile, and taking it again changes nothing. */
	return guest_cache_admit_lock(request->handle->node) ? 0 : MUST_HOLD_BACK;
}

static int test_on_host(const struct request *request, struct flock *found)
{
	struct lock_owner *owner = get_owner(request->handle->node, request->in.lock.owner, NULL);

	if (!owner)
		return checked(fcntl(request->handle->fd, F_OFD_GETLK, found));
	pthread_mutex_lock(&owner->changing);

	int fd = owner->description.fd < 0 ? request->handle->fd : owner->description.fd;
	int rc = checked(fcntl(fd, F_OFD_GETLK, found));

	pthread_mutex_unlock(&owner->changing);
	put_owner(owner);
	return rc;
}

int op_get_lock(struct request *request)
{
	if (!is_valid(request))
		return -EINVAL;

	/* The host would not show the locks on a description that our handle has lent. */
	if (request->handle->node->has_lent_description &&
	    conflicts_within_guest(request->handle->node, &request->in.lock,
				   &request->out.lock.lk)) {
		request->out.lock.lk.pid = 0;
		return sizeof(request->out.lock);
	}

	struct flock found = to_host(&request->in.lock.lk);
	int rc = test_on_host(request, &found);

	if (rc)
		return rc;
	/* The holder's process, if it has one, means nothing in the guest. */
	request->out.lock.lk = (struct fuse_file_lock){
		.start = (uint64_t)found.l_start,
		.end = found.l_len ? (uint64_t)found.l_start + (uint64_t)found.l_len - 1 :
				     INT64_MAX,
		.type = (uint32_t)found.l_type,
	};
	return sizeof(request->out.lock);
}

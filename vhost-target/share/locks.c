/* SPDX-License-Identifier: BSD-3-Clause */
#include "locks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/param.h>
#include <unistd.h>

#include "deadlocks.h"
#include "operations.h"

#define MAX_OWNERS_OF_A_FILE 4096

struct lock_owner {
	uint64_t id;
	const struct handle *handle; /* that it came by; only compared */
	int fd;
	atomic_uint references;
	LIST_ENTRY(lock_owner) link;

	/* What it holds, in order. For limiting the kernel's memory, and finding deadlocks. */
	pthread_mutex_t changing;
	struct fuse_file_lock *ranges;
	long count;
};

/* Guards every node's list of owners. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_long all_ranges;

static void put_owner(struct lock_owner *owner)
{
	if (--owner->references)
		return;
	close(owner->fd);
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
		if (owner->id == id)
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
	struct fd_path path = fd_path(handle->fd);

	if (!made || !descriptors_take(1)) {
		free(made);
		return NULL;
	}
	*made = (struct lock_owner){
		.id = id, .handle = handle, .references = 1, .changing = PTHREAD_MUTEX_INITIALIZER
	};
	/* It may go on to take the other kind of lock, by another handle. */
	made->fd = options.read_only ? -1 : open(path.text, O_RDWR | O_CLOEXEC);
	if (made->fd < 0)
		made->fd = open(path.text, (handle->flags & (O_ACCMODE | O_APPEND)) | O_CLOEXEC);

	struct lock_owner *owner = made->fd < 0 ? NULL : get_owner(handle->node, id, made);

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
			if (handle ? owner->handle == handle : owner->id == id)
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

void locks_drop_owner(struct node *node, uint64_t owner)
{
	drop_owners(node, NULL, owner);
}

void locks_drop_handle(const struct handle *handle)
{
	drop_owners(handle->node, handle, 0);
}

static void append_range(struct fuse_file_lock *ranges, long *count, struct fuse_file_lock range)
{
	struct fuse_file_lock *last = *count ? &ranges[*count - 1] : NULL;

	if (range.type == F_UNLCK)
		return;
	if (last && last->type == range.type && last->end + 1 == range.start)
		last->end = range.end;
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

static int change_ranges(struct lock_owner *owner, const struct fuse_file_lock *change)
{
	struct fuse_file_lock *after = calloc((size_t)owner->count + 2, sizeof(*after));
	long count = after ? apply_change(owner, *change, after) : 0, growth = count - owner->count;
	struct flock wanted = to_host(change);
	int rc = -ENOLCK;

	if (after && (growth <= 0 || all_ranges + growth <= SHARE_MAX_LOCKED_RANGES))
		rc = checked(fcntl(owner->fd, F_OFD_SETLK, &wanted));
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

static bool is_in_the_way(struct lock_owner *owner, const struct fuse_file_lock *wanted)
{
	bool found = false;

	/* One that is changing its locks is not stuck. */
	if (pthread_mutex_trylock(&owner->changing))
		return false;
	for (long i = 0; i < owner->count && !found; i++) {
		const struct fuse_file_lock *held = &owner->ranges[i];

		found = held->start <= wanted->end && wanted->start <= held->end &&
			(held->type == F_WRLCK || wanted->type == F_WRLCK);
	}
	pthread_mutex_unlock(&owner->changing);
	return found;
}

static bool would_deadlock(const struct request *request)
{
	const struct fuse_lk_in *in = &request->in.lock;
	struct lock_owner *other;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(other, &request->handle->node->lock_owners, link) {
		if (other->id != in->owner && is_in_the_way(other, &in->lk))
			break;
	}

	bool would = other && deadlocks_note(in->owner, request->in.header.unique, other->id);

	pthread_mutex_unlock(&lock);
	return would;
}

static int set_range(const struct request *request)
{
	const struct fuse_lk_in *in = &request->in.lock;
	struct lock_owner *owner = get_owner(request->handle->node, in->owner, NULL);

	if (!owner && in->lk.type == F_UNLCK)
		return 0;
	owner = owner ?: make_owner(request->handle, in->owner);
	if (!owner)
		return -ENOLCK;

	pthread_mutex_lock(&owner->changing);

	int rc = change_ranges(owner, &in->lk);

	pthread_mutex_unlock(&owner->changing);
	put_owner(owner);
	if (rc != -EAGAIN)
		deadlocks_clear(in->owner);
	else if (request->in.header.opcode == FUSE_SETLKW && would_deadlock(request))
		return -EDEADLK;
	return rc;
}

int op_set_lock(struct request *request)
{
	const struct fuse_lk_in *in = &request->in.lock;
	int how = in->lk.type == F_UNLCK ? LOCK_UN : in->lk.type == F_RDLCK ? LOCK_SH : LOCK_EX;
	bool is_flock = in->lk_flags & FUSE_LK_FLOCK;

	if (!(is_flock ? options.flock : options.posix_lock))
		return -ENOSYS;
	if (!is_valid(request))
		return -EINVAL;

	int rc = is_flock ? checked(flock(request->handle->fd, how | LOCK_NB)) : set_range(request);

	/* The lock stays taken meanwhile, and taking it again changes nothing. */
	if (!rc && in->lk.type != F_UNLCK && !guest_cache_admit_lock(request->handle->node))
		return MUST_WAIT;
	return rc == -EAGAIN && request->in.header.opcode == FUSE_SETLKW ? MUST_WAIT : rc;
}

int op_get_lock(struct request *request)
{
	if (!is_valid(request))
		return -EINVAL;

	struct lock_owner *owner = get_owner(request->handle->node, request->in.lock.owner, NULL);
	struct flock found = to_host(&request->in.lock.lk);
	int rc = checked(fcntl(owner ? owner->fd : request->handle->fd, F_OFD_GETLK, &found));

	if (owner)
		put_owner(owner);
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

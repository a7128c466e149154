/* SPDX-License-Identifier: BSD-3-Clause */
#include "revalidation.h"

#include <fcntl.h>

#include "clock.h"
#include "operations.h"

#define MAX_RETRIES 256
/* A retry may end in the guest, as when it finds a file that the task may not open. */
#define RETRY_NS (10 * NS_PER_S)
/* The guest starts a name's lifetime later than we do. */
#define MARGIN_S 2

static struct retry {
	uint32_t task;
	bool found_nothing; /* it can now only go on to make the file */
	uint64_t began_ns;
} retries[MAX_RETRIES];
static atomic_uint count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void end_retry(struct retry *retry)
{
	*retry = retries[--count];
}

static struct retry *find_retry(uint32_t task)
{
	uint64_t now_ns = clock_ns();

	for (unsigned int i = count; i-- > 0;) {
		if (now_ns - retries[i].began_ns > RETRY_NS)
			end_retry(&retries[i]);
		else if (retries[i].task == task)
			return &retries[i];
	}
	return NULL;
}

/* Returns false if the task is retrying already, or if we could not recognize its retry. */
static bool begin_retry(const struct fuse_in_header *header)
{
	pthread_mutex_lock(&lock);

	struct retry *retry = find_retry(header->pid);
	bool begins = retry ? retry->found_nothing && header->opcode == FUSE_OPEN :
			      header->pid && count < MAX_RETRIES;

	if (begins)
		*(retry ?: &retries[count++]) = (struct retry){ header->pid, false, clock_ns() };
	pthread_mutex_unlock(&lock);
	return begins;
}

static bool is_stale(const struct request *request)
{
	uint64_t now_ns = clock_ns(), cached_ns = (guest_cache_lifetime_s() + MARGIN_S) * NS_PER_S;
	bool names_expire = !(dispatch_negotiated() & PVFS_INIT_VERSIONS);
	uint64_t since_ns = names_expire && now_ns > cached_ns ? now_ns - cached_ns : 0;
	uint32_t flags = request->in.open.flags;

	if (request->in.header.opcode != FUSE_OPEN)
		return node_has_moved(request->node, since_ns, true);
	/* What is written below a directory that the host has set aside is lost with it. */
	return node_has_moved(request->node, since_ns, flags & (O_ACCMODE | O_TRUNC)) ||
	       (!(flags & O_TRUNC) && guest_cache_is_outdated(request->node));
}

int revalidation_check(const struct request *request)
{
	if (dispatch_driver() == DRIVER_OTHER || options.cache == CACHE_NEVER)
		return 0;
	return is_stale(request) && begin_retry(&request->in.header) ? -ESTALE : 0;
}

void revalidation_note_stale(const struct fuse_in_header *header)
{
	begin_retry(header);
}

static void advance_retry(struct retry *retry, const struct request *request, int result)
{
	switch (request->in.header.opcode) {
	case FUSE_LOOKUP:
		retry->found_nothing |= result < 0 || !request->out.entry.nodeid;
		break;
	case FUSE_CREATE:
		/* The pvfs driver tries to make a file first, and opens it if it is there. */
		if (result == -EEXIST) {
			retry->found_nothing = false;
			break;
		}
		/* fall through */
	case FUSE_OPEN:
	case FUSE_OPENDIR:
	case FUSE_MKDIR:
	case FUSE_SYMLINK:
	case FUSE_SETATTR:
		end_retry(retry);
		break;
	default:
		break;
	}
}

void revalidation_note_result(const struct request *request, int result)
{
	if (!count)
		return;
	pthread_mutex_lock(&lock);

	struct retry *retry = find_retry(request->in.header.pid);

	if (retry)
		advance_retry(retry, request, result);
	pthread_mutex_unlock(&lock);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "dax.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "flags.h"
#include "log.h"
#include "operations.h"
#include "privileged_files.h"

#define CHUNK VHOST_WINDOW_CHUNK
#define LEAST_CHUNKS 8
#define NO_HANDLE UINT64_MAX
#define CHECK_EVERY_S 1
#define STOPPED_NAP_NS 10000000

struct chunk {
	/* What it should hold. */
	bool wanted, has_shrunk;
	int fd;
	struct file_key key;
	uint64_t offset;

	/* It holds that, or `error` tells why not, when `done` has caught up with `changes`. */
	uint64_t changes, done;
	int error;
	bool occupied; /* the front end has something there */
};

static struct vhost_window window = { .channel = -1 };

/* Guards the chunks. It is never held while the front end is waited for. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct chunk chunks[VHOST_WINDOW_MAX_CHUNKS];

const char *dax_parse_size(const char *text, uint64_t *bytes)
{
	long number = read_number(&text);
	bool in_mib = !strcasecmp(text, "M") || !strcasecmp(text, "MiB");
	bool in_gib = !strcasecmp(text, "G") || !strcasecmp(text, "GiB");

	if (number < 0 || (!in_mib && !in_gib))
		return "it is not a size like 64M or 512 MiB";
	if (__builtin_mul_overflow(number, in_mib ? 1L << 20 : 1L << 30, bytes) ||
	    *bytes < LEAST_CHUNKS * CHUNK || *bytes > VHOST_WINDOW_MAX_CHUNKS * CHUNK ||
	    (*bytes & (*bytes - 1)))
		return "it must be a power of two from 16 MiB to 512 MiB, the most that QEMU can map";
	return NULL;
}

bool dax_has_window(void)
{
	return window.channel >= 0;
}

void dax_check_front_end(void)
{
	static atomic_bool said;

	if (window.size && !dax_has_window() && !atomic_exchange(&said, true))
		say(LEVEL_ERROR, "--dax-window needs QEMU 11.1 or later and its "
				 "vhost-user-test-device-pci: this client gets no DAX");
}

/* With the lock. */
static void vacate(struct chunk *chunk)
{
	if (!chunk->wanted)
		return;
	close(chunk->fd);
	descriptors_give_back(1);
	chunk->wanted = false;
	chunk->changes++;
	pthread_cond_signal(&changed);
}

bool dax_unmap_all(void)
{
	bool empty = true;

	pthread_mutex_lock(&lock);
	for (unsigned int i = 0; i < window.size / CHUNK; i++) {
		vacate(&chunks[i]);
		empty &= chunks[i].done == chunks[i].changes;
	}
	pthread_mutex_unlock(&lock);
	return empty;
}

void dax_note_device_reset(void)
{
	pthread_mutex_lock(&lock);
	for (unsigned int i = 0; i < window.size / CHUNK; i++) {
		vacate(&chunks[i]);
		chunks[i].occupied = false;
	}
	pthread_mutex_unlock(&lock);
}

/*
 * Nothing can keep the host from truncating a file. Unmapping its chunks would not help: the guest
 * cannot be told, and would read zeros and lose writes there even after the file has grown again.
 */
static void check_file(struct chunk *chunk)
{
	struct stat status;

	if (!chunk->wanted || fstat(chunk->fd, &status))
		return;

	bool is_short = (uint64_t)status.st_size < chunk->offset + CHUNK;

	if (!is_short || chunk->has_shrunk) {
		chunk->has_shrunk = is_short;
		return;
	}
	say(LEVEL_WARN,
	    "inode %lu of device %u:%u was truncated to %ld bytes while mapped for DAX: unless the "
	    "guest did that itself, touching the lost part stops the VM",
	    status.st_ino, major(status.st_dev), minor(status.st_dev), status.st_size);
	for (unsigned int i = 0; i < window.size / CHUNK; i++) {
		if (!memcmp(&chunks[i].key, &chunk->key, sizeof(chunk->key)))
			chunks[i].has_shrunk = (uint64_t)status.st_size < chunks[i].offset + CHUNK;
	}
}

void dax_check_files(void)
{
	for (unsigned int i = 0; i < window.size / CHUNK; i++) {
		pthread_mutex_lock(&lock);
		check_file(&chunks[i]);
		pthread_mutex_unlock(&lock);
	}
}

/* One step towards what the chunk should hold. The lock is given up meanwhile. */
static int advance(unsigned int index)
{
	struct chunk *chunk = &chunks[index];
	const struct chunk before = *chunk;
	int rc;

	if (before.occupied) {
		pthread_mutex_unlock(&lock);
		rc = vhost_window_unmap(&window, index);
		pthread_mutex_lock(&lock);
		chunk->occupied &= rc == -EAGAIN;
		return rc;
	}

	/* A copy, since a request may close the chunk's own. */
	int fd = before.wanted ? dup(before.fd) : -1;

	rc = before.wanted ? -ENFILE : 0;
	if (fd >= 0) {
		pthread_mutex_unlock(&lock);
		rc = vhost_window_map(&window, index, fd, before.offset);
		close(fd);
		pthread_mutex_lock(&lock);
		chunk->occupied = rc == 0;
	}
	if (rc != -EAGAIN) {
		chunk->done = before.changes;
		chunk->error = rc;
	}
	return rc;
}

/* One step for each chunk that needs it. If none does, sleeps until one does or it is time. */
static void advance_all(time_t until_s)
{
	bool idle = true, stopped = false;

	pthread_mutex_lock(&lock);
	for (unsigned int i = 0; i < window.size / CHUNK && !stopped; i++) {
		if (chunks[i].done != chunks[i].changes) {
			idle = false;
			stopped = advance(i) == -EAGAIN;
		}
	}
	if (idle)
		pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC,
				       &(struct timespec){ .tv_sec = until_s });
	pthread_mutex_unlock(&lock);
	if (stopped)
		ppoll(NULL, 0, &(struct timespec){ .tv_nsec = STOPPED_NAP_NS }, NULL);
}

static void *keep_window(void *unused)
{
	for (time_t check_s = 0;;) {
		struct timespec now;

		clock_gettime(CLOCK_MONOTONIC, &now);
		if (now.tv_sec >= check_s) {
			dax_check_files();
			check_s = now.tv_sec + CHECK_EVERY_S;
		}
		advance_all(check_s);
	}
	return NULL;
}

struct vhost_window *dax_init(void)
{
	window.size = options.dax_window;
	return window.size ? &window : NULL;
}

int dax_start(void)
{
	pthread_t thread;

	if (!window.size)
		return 0;
	say(LEVEL_WARN, "DAX is experimental: if the host truncates a file that the guest has "
			"mapped, or the guest is reset before it unmounts, the VM may stop");
	return -pthread_create(&thread, NULL, keep_window, NULL);
}

/* The host would not drop these on a write through a mapping, as it does on any other. */
static bool has_capabilities(const struct node *node)
{
	return getxattr(fd_path(node->fd).text, CAPABILITY_XATTR, NULL, 0) >= 0;
}

/* The host cannot run a program while QEMU has it open for writing. */
bool suits_dax(const struct node *node, const struct statx *status)
{
	return (dispatch_negotiated() & FUSE_HAS_INODE_DAX) && node->type == S_IFREG &&
	       status->stx_size && status->stx_size % CHUNK == 0 &&
	       !(status->stx_mode & (S_IXUSR | S_IXGRP | S_IXOTH | S_ISUID | S_ISGID)) &&
	       !(status->stx_attributes & STATX_ATTR_APPEND) &&
	       faccessat(node->fd, "", R_OK | W_OK, AT_EMPTY_PATH | AT_EACCESS) == 0 &&
	       !has_capabilities(node);
}

/*
 * QEMU maps nothing past a file's end, so not a last page that is partly used. A shorter mapping
 * would not do either: the guest takes it for a whole chunk when the file grows.
 */
static int open_for_chunk(const struct node *node, uint64_t offset)
{
	struct statx status;
	int rc = node_status(node, &status);

	if (rc)
		return rc;
	if (status.stx_size < offset + CHUNK) {
		say(LEVEL_WARN,
		    "DAX cannot map the end of inode %llu, whose size is no multiple of 2 MiB: "
		    "mount with dax=inode, and keep the sizes of open files so",
		    status.stx_ino);
		return -EIO;
	}
	if (has_capabilities(node) || privileged_check_mapping(&status))
		return -EPERM;
	if (!descriptors_take(1))
		return -ENFILE;

	int fd = checked(open(fd_path(node->fd).text, O_RDWR | O_CLOEXEC));

	if (fd < 0)
		descriptors_give_back(1);
	return fd;
}

static bool is_in_window(uint64_t offset, uint64_t size)
{
	return offset % CHUNK == 0 && size % CHUNK == 0 && offset <= window.size &&
	       size <= window.size - offset;
}

/* Linux names no handle. The node then needs what OPEN would: that the host lets us write to it. */
static int check_handle(const struct request *request)
{
	const struct fuse_setupmapping_in *in = &request->in.map;

	if (in->fh == NO_HANDLE)
		return 0;

	struct handle *handle = handle_get(in->fh);

	if (!handle)
		return -EBADF;

	bool fits = handle->node == request->node && (handle->flags & O_ACCMODE) == O_RDWR;

	handle_put(handle);
	return fits ? 0 : -EACCES;
}

/* False if the chunk is not meant for this part of this file. */
static bool find_outcome(struct chunk *chunk, const struct node *node, uint64_t offset, int *rc)
{
	pthread_mutex_lock(&lock);

	bool found = chunk->wanted && chunk->offset == offset &&
		     !memcmp(&chunk->key, &node->key, sizeof(node->key));

	*rc = chunk->done == chunk->changes ? chunk->error : MUST_WAIT;
	if (found && *rc && *rc != MUST_WAIT)
		vacate(chunk);
	pthread_mutex_unlock(&lock);
	return found;
}

int op_map(struct request *request)
{
	const struct fuse_setupmapping_in *in = &request->in.map;
	const struct node *node = request->node;

	if (!dax_has_window())
		return -ENOSYS;
	if (node->type != S_IFREG || in->len != CHUNK || !is_in_window(in->moffset, in->len) ||
	    in->foffset % CHUNK || in->foffset > (uint64_t)INT64_MAX ||
	    (in->flags & ~(FUSE_SETUPMAPPING_FLAG_READ | FUSE_SETUPMAPPING_FLAG_WRITE)))
		return -EINVAL;

	struct chunk *chunk = &chunks[in->moffset / CHUNK];
	int rc = check_handle(request);

	/* This also answers a guest that asks to write where it has been reading. */
	if (rc || find_outcome(chunk, node, in->foffset, &rc))
		return rc;

	int fd = open_for_chunk(node, in->foffset);

	if (fd < 0)
		return fd;
	pthread_mutex_lock(&lock);
	vacate(chunk);
	chunk->wanted = true;
	chunk->has_shrunk = false;
	chunk->fd = fd;
	chunk->key = node->key;
	chunk->offset = in->foffset;
	chunk->changes++;
	pthread_mutex_unlock(&lock);
	pthread_cond_signal(&changed);
	return MUST_WAIT;
}

int op_unmap(struct request *request)
{
	if (!dax_has_window())
		return -ENOSYS;
	for (size_t i = 0; i < request->in.unmap.count; i++) {
		struct fuse_removemapping_one one;

		memcpy(&one, request->in.list + i * sizeof(one), sizeof(one));
		if (!is_in_window(one.moffset, one.len))
			return -EINVAL;
		pthread_mutex_lock(&lock);
		for (uint64_t at = one.moffset; at < one.moffset + one.len; at += CHUNK)
			vacate(&chunks[at / CHUNK]);
		pthread_mutex_unlock(&lock);
	}
	return 0;
}

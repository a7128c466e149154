/* SPDX-License-Identifier: BSD-3-Clause */
/* READDIR and READDIRPLUS. */
#include <dirent.h>
#include <string.h>
#include <unistd.h>

#include "operations.h"

/* Enough for an entry with the longest name. */
#define LEAST_TO_READ 512

static ssize_t read_entries(struct request *request, size_t size)
{
	struct handle *handle = request->handle;
	ssize_t length;

	pthread_mutex_lock(&handle->listing);
	length = lseek(handle->fd, (off_t)request->in.read.offset, SEEK_SET);
	if (length >= 0)
		length = getdents64(handle->fd, request->scratch, size);
	length = checked(length);
	pthread_mutex_unlock(&handle->listing);
	return length;
}

/* Returns the entry's size, or 0 if it does not fit. */
static size_t add_entry(struct request *request, size_t used, const struct dirent64 *host)
{
	struct node *directory = request->handle->node;
	bool plus = request->in.header.opcode == FUSE_READDIRPLUS;
	const char *name = host->d_name;
	struct fuse_dirent dirent = { .ino = guest_inode_number(directory, host->d_ino),
				      .off = (uint64_t)host->d_off,
				      .namelen = (uint32_t)strlen(name),
				      .type = host->d_type };
	size_t lead = plus ? sizeof(struct fuse_entry_out) : 0;
	size_t size = lead + FUSE_DIRENT_SIZE(&dirent);
	char *out = request->out.bytes + used;

	if (used + size > request->in.read.size)
		return 0;
	memset(out, 0, size);
	memcpy(out + lead, &dirent, FUSE_NAME_OFFSET);
	memcpy(out + lead + FUSE_NAME_OFFSET, name, dirent.namelen);
	/* An entry that cannot be looked up is still listed, with a node of 0. */
	if (plus && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
		look_up_entry(directory, name, (struct fuse_entry_out *)out);
	return size;
}

int op_read_directory(struct request *request)
{
	size_t wanted = request->in.read.size, used = 0;

	if (request->handle->node->type != S_IFDIR)
		return -ENOTDIR;
	/* With attributes, an entry takes about five times the room. */
	if (request->in.header.opcode == FUSE_READDIRPLUS)
		wanted /= 4;

	ssize_t length = read_entries(request, wanted < LEAST_TO_READ ? LEAST_TO_READ : wanted);

	for (ssize_t at = 0; at < length;) {
		const struct dirent64 *host = (const struct dirent64 *)(request->scratch + at);
		size_t size = add_entry(request, used, host);

		/* An empty answer would mean the directory's end. */
		if (!size)
			return used ? (int)used : -EINVAL;
		used += size;
		at += host->d_reclen;
	}
	return length < 0 ? (int)length : (int)used;
}

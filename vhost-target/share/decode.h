/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * FUSE requests, out of a descriptor chain. Everything but a file's data is copied and then
 * checked, so that no later layer looks at the guest's memory.
 */
#pragma once

#include <linux/fuse.h>

#include "pvfs_fuse.h"
#include "ring.h"

#define SHARE_MAX_TRANSFER (1U << 20)
/* The most that Linux allows an xattr's value, or a list of their names. */
#define SHARE_MAX_REPLY (64U << 10)
#define SHARE_MAX_TAIL (SHARE_MAX_REPLY + 1024)

struct message {
	struct fuse_in_header header;
	union {
		uint64_t fh; /* first, in all that name an open file but GETATTR, STATX and SETATTR
			      */
		struct fuse_init_in init;
		struct fuse_forget_in forget;
		struct fuse_batch_forget_in batch_forget;
		struct fuse_interrupt_in interrupt;
		struct fuse_getattr_in getattr;
		struct fuse_statx_in statx;
		struct fuse_setattr_in setattr;
		struct fuse_mknod_in mknod;
		struct fuse_mkdir_in mkdir;
		struct fuse_rename2_in rename;
		struct fuse_link_in link;
		struct fuse_open_in open;
		struct fuse_create_in create;
		struct fuse_release_in release;
		struct fuse_flush_in flush;
		struct fuse_read_in read;
		struct fuse_write_in write;
		struct fuse_fsync_in fsync;
		struct fuse_fallocate_in fallocate;
		struct fuse_lseek_in lseek;
		struct fuse_copy_file_range_in copy;
		struct fuse_setxattr_in setxattr;
		struct fuse_getxattr_in getxattr;
		struct fuse_lk_in lock;
		struct fuse_setupmapping_in map;
		struct fuse_removemapping_in unmap;
	};

	/* Names in a directory: each has no slash, and is neither empty, "." nor "..". */
	const char *name, *new_name;
	const char *text;    /* a link's target, or an xattr's name */
	const uint8_t *list; /* an xattr's value, or what to forget or unmap: as long as is said */
	bool has_group;	     /* the caller is also in `group`, which is the directory's */
	uint32_t group;

	/* The guest's buffers for a READ's or a WRITE's data, or for a table, of that very size. */
	unsigned int data_count;
	struct iovec data[RING_MAX_DESCRIPTORS];

	uint8_t tail[SHARE_MAX_TAIL];
};

/*
 * Returns 0 if the message is whole, and the chain has room for its reply. Otherwise the error to
 * answer with, and only the header is of use: zeros, if there was none.
 */
int decode_message(struct ring_chain *chain, uint64_t negotiated, struct message *message);

static inline bool opcode_has_reply(uint32_t opcode)
{
	return opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET && opcode != FUSE_INTERRUPT;
}

static inline bool opcode_has_data(uint32_t opcode)
{
	return opcode == FUSE_READ || opcode == FUSE_WRITE || opcode == PVFS_ATTACH_TABLE;
}

/* Copies the part of `iov` from byte `skip` that has `size` bytes. `out` may be `iov`. */
unsigned int slice_buffers(const struct iovec *iov, unsigned int count, size_t skip, size_t size,
			   struct iovec *out);

/* SPDX-License-Identifier: BSD-3-Clause */
/* Carrying out one request on the host's files. It knows of no ring, and may run on any thread. */
#pragma once

#include "decode.h"
#include "handles.h"
#include "share_record.h"

/* What a request may come to, besides the size of its reply or an error. */
enum {
	MUST_WAIT = INT32_MIN, /* for a lock or a mapping: carry it out again later */
	MUST_HOLD_BACK,	       /* likewise, but it has taken effect, and so must not fail */
	MUST_TRANSFER,	       /* `transfer` is to be done, which waits for a device */
};

struct transfer {
	enum { TRANSFER_READ, TRANSFER_WRITE, TRANSFER_SYNC } kind;
	struct handle *handle; /* its reference is the transfer's */
	uint64_t offset;
	uint32_t size;
	int flags;	  /* RWF_*; for a sync, RWF_DSYNC or RWF_SYNC */
	bool all_or_none; /* the guest would not notice a short count */
};

struct request {
	struct node *node;     /* held, if the operation has one */
	struct handle *handle; /* likewise */
	struct transfer transfer;
	struct message in;

	/* These two lie together, as the guest gets them. */
	struct fuse_out_header out_header;
	union {
		struct fuse_init_out init;
		struct {
			struct fuse_entry_out entry;
			struct fuse_open_out created;
		};
		struct fuse_attr_out attr;
		struct fuse_statx_out statx;
		struct fuse_statfs_out statfs;
		struct fuse_open_out open;
		struct fuse_write_out write;
		struct fuse_lseek_out lseek;
		struct fuse_getxattr_out xattr;
		struct fuse_lk_out lock;
		char bytes[SHARE_MAX_REPLY];
	} out;
	_Alignas(8) char scratch[SHARE_MAX_REPLY];
};

/*
 * Returns the size of the reply in `out`, an error, or one of the above. A READ and a WRITE give
 * the count of bytes, and leave `out` alone.
 */
int dispatch(struct request *request);

/* The same, with no system call. All but a FORGET must wait, and that leaves its files open. */
int dispatch_without_waiting(struct request *request);

enum share_op dispatch_kind(uint32_t opcode);

/* The flags that INIT agreed on. */
uint64_t dispatch_negotiated(void);

/* As far as INIT tells. Only the last two are known to retry an open after ESTALE. */
enum guest_driver { DRIVER_OTHER, DRIVER_STOCK, DRIVER_PVFS }; /* NOLINT(performance-enum-size) */

enum guest_driver dispatch_driver(void);

/* The guest has gone: closes its files, and forgets its nodes. */
void dispatch_reset(void);

/* Does a transfer on this thread. Returns as the system call would, with a negative errno. */
int transfer_now(const struct transfer *transfer, struct iovec *data, unsigned int count);

/* Turns that into what dispatch() would have returned, and gives up the handle. */
int transfer_finish(const struct transfer *transfer, int result);

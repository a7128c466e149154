/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the stock driver has cached of each regular file, under --cache=auto. Any thread may call
 * these.
 *
 * virtio-fs gives a server no way to invalidate a guest's cache, and the stock driver refreshes
 * nothing when it gets a lock. It asks for a file's attributes when they have expired, and drops
 * the file's pages if the size or the mtime is then different. So we record the attributes that we
 * gave out, hold back a lock until outdated ones have expired, and let none be cached just after a
 * lock.
 */
#pragma once

#include <linux/fuse.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

struct node;

/* A part of each node. Times are clock_ns()'s, or 0 for never. */
struct guest_cache {
	uint64_t size;
	struct statx_timestamp mtime;
	uint64_t given_ns;    /* when those two were last given out to be cached */
	uint64_t outdated_ns; /* when others were, which a racing reply may have left in force */
	uint64_t locked_ns;
	uint16_t generation; /* counts the times that the guest had to drop its pages */
	bool must_drop_pages;
};

/* For how many seconds the guest may cache names, and as a rule attributes. */
uint64_t guest_cache_lifetime_s(void);

/* These attributes are about to be given out. Returns for how many seconds they may be cached. */
uint64_t guest_cache_note_attributes(struct node *node, const struct statx *status);

/* The same, when the guest asks in order to read. This may change the mtime in `out`. */
void guest_cache_answer_reader(struct node *node, const struct statx *status,
			       struct fuse_attr_out *out);

/* The guest changes the file, and so discards the attributes that it has. */
void guest_cache_note_write(struct node *node);

/* The guest's clock may have stood still until now. */
void guest_cache_note_resume(void);

/* Whether the guest may be going by a size or an mtime that the file no longer has. */
bool guest_cache_is_outdated(struct node *node);

/* The guest has got a lock. Returns false if it must not learn that yet: then call this again. */
bool guest_cache_admit_lock(struct node *node);

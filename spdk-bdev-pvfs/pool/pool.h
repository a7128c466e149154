/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Opening, starting, growing and closing a pool. For fibers.
 *
 * Opening only reads, so that a pool can still be refused without a change to its drive. Starting
 * writes: it makes a new pool, converts or repairs an old one, and records this host in it.
 */
#pragma once

#include "state.h"

enum pool_intent {
	POOL_CREATE,
	POOL_IMPORT, /* from any host that has closed it */
	POOL_RESUME, /* only if no other host has had it since */
};

struct pool_options {
	enum pool_intent intent;
	bool force;	       /* over data, or over another host */
	bool is_sparse;	       /* a new one: see FEATURE_SPARSE */
	const char *name;      /* it outlasts the pool; a new one also records it */
	struct spdk_uuid uuid; /* that it must have, or zeros */
	struct spdk_uuid host;
	const char *journal_folder; /* in memory */
	struct pool_base base;
};

struct pool *pool_open(const struct pool_options *options, struct pvfs_error *error);
int pool_start(struct pool *pool, struct pvfs_error *error);

/* Its volumes must have no channels. If it `leaves` this host, any other may then import it. */
void pool_close(struct pool *pool, bool leaves);

/* To a device of that size. */
int pool_grow(struct pool *pool, uint64_t size, struct pvfs_error *error);

/* Also for outside fibers. */
static inline const struct header_prefix *pool_identity(const struct pool *pool)
{
	return &pool->metadata.header.prefix;
}

static inline bool pool_is_sparse(const struct pool *pool)
{
	return pool->metadata.header.body.optional_features & FEATURE_SPARSE;
}

/* Never 0. It changes whenever writes that were acknowledged but not flushed may have been lost. */
uint64_t pool_disk_sequence(const struct pool *pool);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeping a guest from opening a file by a name that the host has since taken from it, or with a
 * size that the host has since changed. Any thread may call these.
 *
 * The guest sends no request for a name that it has cached. But when an open or a creation fails
 * with ESTALE, Linux looks the whole path up again and retries, once. A second ESTALE would reach
 * the program, so we remember which tasks are retrying, and let those pass.
 */
#pragma once

#include "dispatch.h"

/* Whether it is a truncate() by path. Other changes of attributes may have come by a descriptor. */
static inline bool revalidation_is_truncate(const struct message *in)
{
	return in->header.opcode == FUSE_SETATTR &&
	       (in->setattr.valid & (FATTR_SIZE | FATTR_FH)) == FATTR_SIZE;
}

/* Before a file is opened or truncated, or made in the request's node. Returns 0 or -ESTALE. */
int revalidation_check(const struct request *request);

/* After such a request has failed with ESTALE for another reason, which uses up the retry too. */
void revalidation_note_stale(const struct fuse_in_header *header);

/* After each request that passed that check, or needed none. */
void revalidation_note_result(const struct request *request, int result);

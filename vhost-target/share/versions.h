/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The table of versions in the guest's RAM: see pvfs_fuse.h. We only write it, so a guest that
 * tampers with it misleads only itself. Any thread may call these.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

/* Before each request is carried out. */
void versions_note_request(uint64_t unique);

/* Returns 0, or -EINVAL if the buffers cannot be a table. */
int versions_attach(const struct iovec *buffers, unsigned int count);
bool versions_are_attached(void);

/* After a queue has drained, and before its stop is confirmed: the RAM may then be reused. */
void versions_detach(void);

/* The guest has gone, so this leaves its RAM alone. */
void versions_reset(void);

/* Each ends what the guest has been told so far, also by replies that are still on their way. */
void versions_bump_status(uint64_t node);
void versions_bump_content(uint64_t node); /* and the status */
void versions_bump_all(bool data_too);

/* For a file that we start to watch: the guest may have read its data before a change. */
void versions_bump_data_only(uint64_t node);

void versions_beat(void);
void versions_set_has_events(bool has_events);

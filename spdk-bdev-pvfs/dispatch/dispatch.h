/* SPDX-License-Identifier: BSD-3-Clause */
/* Takes a volume's requests through the scheduler to storage, whole or in pieces. */
#pragma once

#include "pvfs/io.h"

/* The request has been checked. */
void dispatch_submit(struct volume_channel *channel, struct pvfs_io *io);

/* Counts and ends one that need not or must not go on. */
void dispatch_answer(struct volume_channel *channel, struct pvfs_io *io, int status);

/* The poller of a `struct drive_channel`. */
int dispatch_poll(void *channel);

/* SPDX-License-Identifier: BSD-3-Clause */
/* Flushes of a drive, one at a time for each thread. */
#pragma once

#include "channel.h"

/*
 * Completes the request, whatever its op, after a flush that begins from now on. One that is under
 * way may miss writes that ended since, so the requests that come meanwhile share the next.
 */
void flush_submit(struct pvfs_io *io);

/* SPDX-License-Identifier: BSD-3-Clause */
/* Guests' flushes that have records to commit. Those that wait together share a commit. */
#pragma once

#include "pvfs/io.h"

/* What the pool's `flushes` mailbox calls, and the flusher's work. */
void flush_receive(struct pvfs_io *io);
void flush_work(void *pool);

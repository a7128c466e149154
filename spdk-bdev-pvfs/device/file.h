/* SPDX-License-Identifier: BSD-3-Clause */
/* The calls on a file or block device that block: flush, discard and zeroing, on a thread. */
#pragma once

#include "pvfs/error.h"
#include "pvfs/io.h"

struct file_worker;

/* Gets each finished request, with `internal.status` set, on the thread of its channel. */
typedef void (*file_done_fn)(struct pvfs_io *io);

/* `path` is the file of an aio or uring bdev. */
struct file_worker *file_worker_start(const char *path, bool read_only, file_done_fn done,
				      struct pvfs_error *error);

/* No request may be outstanding. */
void file_worker_stop(struct file_worker *worker);

/* For any thread. A discard or zeroing that the file system lacks ends with -EOPNOTSUPP. */
void file_worker_submit(struct file_worker *worker, struct pvfs_io *io);

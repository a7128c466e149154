/* SPDX-License-Identifier: BSD-3-Clause */
/* The calls on a file or block device that block: flush, discard and zeroing, on a thread. */
#pragma once

#include "pvfs/error.h"
#include "pvfs/io.h"

struct file_worker;

/* `path` is the file of an aio or uring bdev. */
struct file_worker *file_worker_start(const char *path, bool read_only, struct pvfs_error *error);

/* Whether it is a file, and not a block device. */
bool file_worker_is_regular(const struct file_worker *worker);

/* As linux_disk_sequence() gives it. */
uint64_t file_worker_disk_sequence(const struct file_worker *worker);

/* For a fiber. Gives a regular file all its space, unless its file system has too little left. */
int file_worker_allocate(struct file_worker *worker, struct pvfs_error *error);

/* For any thread, after a write has failed: whether its file system is full. That is logged. */
bool file_worker_look_if_full(struct file_worker *worker);
/* Whether a write has failed so, and it is still full. */
bool file_worker_is_full(struct file_worker *worker);

/* For any thread, as a write ends and before it is answered. */
void file_worker_note_change(struct file_worker *worker);

/* For any thread. Does a flush that needs no waiting, or else returns false. */
bool file_worker_flush_at_once(struct file_worker *worker, int *status);

/* No request may be outstanding. */
void file_worker_stop(struct file_worker *worker);

/*
 * For any thread. The request comes back through its channel's mailbox, with `internal.status` set:
 * -EOPNOTSUPP for a discard or zeroing that the file system lacks.
 */
void file_worker_submit(struct file_worker *worker, struct pvfs_io *io);

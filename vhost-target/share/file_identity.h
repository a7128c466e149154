/* SPDX-License-Identifier: BSD-3-Clause */
/* Telling one of the host's files from every other. These make system calls, and keep no state. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

/* Unique for as long as the file is open. After that, a new file may get its inode number. */
struct file_key {
	uint64_t mount, device, inode;
};

/* Of `name` in the directory `fd`, or of `fd` itself if that is empty. It follows no link. */
int file_status(int fd, const char *name, struct statx *status);

struct file_key file_key_of(const struct statx *status);

/* Orders two keys, as tsearch() wants. */
int file_key_compare(const void *left, const void *right);

/* Tells files with one key apart: a hash of the birth time and of the inode's generation. */
uint64_t file_fingerprint(int fd, const struct statx *status);

/* Tells two states of one file apart, by all that stat() shows. */
uint64_t file_status_hash(const struct statx *status);

/* A path to a descriptor's own file, for calls that take no O_PATH descriptor. */
struct fd_path {
	char text[12];
};

struct fd_path fd_path(int fd);

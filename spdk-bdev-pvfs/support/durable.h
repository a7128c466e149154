/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include <sys/types.h>

/*
 * Gives the file that content, all at once, and blocks until it is durable. A draft lies beside it
 * meanwhile, whose name ends in .new. Returns 0 or a negative errno.
 */
int durable_replace(const char *path, const char *text, mode_t mode);

/* Likewise. A file that is missing is no error. */
int durable_remove(const char *path);

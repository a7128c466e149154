/* SPDX-License-Identifier: BSD-3-Clause */
/* The operator's secret for an encrypted pool. */
#pragma once

#include <stddef.h>

#include "pvfs/error.h"

#define SECRET_LEAST_BYTES 32
#define SECRET_MOST_BYTES 8192

struct secret {
	size_t length;
	char bytes[SECRET_MOST_BYTES + 1];
};

/*
 * From the file, or if that is NULL from the systemd credential. It blocks. What editors add does
 * not count: a byte order mark, and white space at the end.
 */
int secret_read(struct secret *secret, const char *file, const char *credential,
		struct pvfs_error *error);

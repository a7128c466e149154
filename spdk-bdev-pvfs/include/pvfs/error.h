/* SPDX-License-Identifier: BSD-3-Clause */
/* A failure in words that an operator can act on. */
#pragma once

struct pvfs_error {
	int code; /* a negative errno */
	char text[512];
};

/* Fills `error`, and returns `code`. */
int pvfs_fail(struct pvfs_error *error, int code, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads, writes and syncs that wait for a device, without a thread for each. The leader's. */
#pragma once

#include "dispatch.h"

#define URING_DEPTH 256

/* Before the seccomp filter. The ring then refuses every other operation, for good. */
int uring_start(void);

/* Readable when something has ended; or -1. */
int uring_fd(void);

/* At most URING_DEPTH may be under way. False if the caller must do it in another way. */
bool uring_submit(const struct transfer *transfer, const struct iovec *data, unsigned int count,
		  void *tag);

/* The tag of one that has ended, or NULL. */
void *uring_reap(int *result);

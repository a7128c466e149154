/* SPDX-License-Identifier: BSD-3-Clause */
/* The open file description that holds one owner's fcntl locks on the host. Its user guards it. */
#pragma once

#include "handles.h"

struct lock_description {
	int fd; /* or -1 */
	bool is_writable;
	struct node
		*lender; /* if `fd` is a duplicate of a handle's; whoever closes it holds this */
};

/* For the locks that `handle` can take. Returns 0 or -ENOLCK. */
int lock_description_open(struct lock_description *description, const struct handle *handle);

/* Ends its locks. It may be closed already. */
void lock_description_close(struct lock_description *description);

/* SPDX-License-Identifier: BSD-3-Clause */
/* --xattrmap: other names for xattrs on the host, in virtiofsd's notation. The first match wins. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#define MAX_XATTR_RULES 64

struct xattr_map {
	unsigned int count; /* without rules, names stay as they are */
	struct xattr_rule {
		enum { XATTR_PREFIX, XATTR_OK, XATTR_BAD, XATTR_UNSUPPORTED } type;
		bool for_guest, for_host;
		const char *key;     /* how the guest's names begin */
		const char *prepend; /* how the host's do */
	} rules[MAX_XATTR_RULES];
};

/* Cuts `text` up, and keeps it. Returns NULL, or what is wrong. */
const char *xattr_map_parse(struct xattr_map *map, char *text);

int xattr_to_host(const struct xattr_map *map, const char *name, char out[XATTR_NAME_MAX + 1]);

/* An end of `name`, or NULL if the guest is not to see it. */
const char *xattr_to_guest(const struct xattr_map *map, const char *name);

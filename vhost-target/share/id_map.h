/* SPDX-License-Identifier: BSD-3-Clause */
/* Users and groups that have other numbers in the guest. Those without a range keep theirs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MAX_ID_RANGES 64

struct id_ranges {
	unsigned int count;
	struct id_range {
		uint32_t from, to, count;
		enum { ID_SHIFT, ID_SQUASH, ID_FORBID } how;
	} ranges[MAX_ID_RANGES];
};

struct id_map {
	struct id_ranges to_host, to_guest; /* --translate-uid or -gid, which we apply */
	struct id_ranges in_namespace;	    /* --uid-map or --gid-map, which the kernel does */
};

/* These return NULL, or what is wrong. */
const char *id_map_add_translation(struct id_map *map, const char *text);
const char *id_map_add_namespace(struct id_map *map, const char *text);

/* False if the guest may not use it. */
bool id_to_host(const struct id_map *map, uint32_t guests, uint32_t *hosts);
uint32_t id_to_guest(const struct id_map *map, uint32_t hosts);

/* SPDX-License-Identifier: BSD-3-Clause */
/* The shared file that holds a connection's in-flight logs, one after the other. */
#pragma once

#include <stdbool.h>

#include "inflight.h"
#include "message.h"

struct inflight_file {
	uint8_t *mapping; /* NULL if the front end keeps no logs */
	size_t size;
	unsigned int queues;
};

/* Makes an empty file, and says in `shape` where it lies. Returns its descriptor, or -1. */
int inflight_file_create(struct vhost_inflight *shape);

/* Replaces what is mapped. Returns NULL, or the reason for refusing. The caller keeps `fd`. */
const char *inflight_file_map(struct inflight_file *file, const struct vhost_inflight *shape,
			      int fd);
void inflight_file_unmap(struct inflight_file *file);

/* A queue's log in a mapped file, or NULL if it has none that is large enough. */
struct inflight_log *inflight_file_log(const struct inflight_file *file, unsigned int index,
				       uint32_t ring_size);

/* Whether any server has begun to take requests since the file was made. */
bool inflight_file_has_served(const struct inflight_file *file);

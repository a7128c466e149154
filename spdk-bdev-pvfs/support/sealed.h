/* SPDX-License-Identifier: BSD-3-Clause */
/* A file with a JSON object, whose first line has its format and the checksum of all that follows.
 */
#pragma once

#include "pvfs/error.h"
#include "spdk/json.h"

struct sealed_file {
	const char *path;
	uint32_t format;
	mode_t mode;
};

/* Blocks until it is durable. `object` is as SPDK formats it. Returns 0 or a negative errno. */
int sealed_save(const struct sealed_file *file, const char *object);

/* Passes the object to `read`, unless there is no file. */
int sealed_load(const struct sealed_file *file,
		int (*read)(const struct spdk_json_val *object, void *context,
			    struct pvfs_error *error),
		void *context, struct pvfs_error *error);

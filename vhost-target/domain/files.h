/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The files in STATE/exports, which only our user can read. Each is named by its volume's serial.
 * docs/domain.md describes them. Every call here blocks.
 */
#pragma once

#include "pvfs/error.h"
#include "spdk/json.h"

struct file_kind {
	const char *suffix;
	void (*write)(void *content, struct spdk_json_write_ctx *w); /* an object's members */
	bool (*read)(const struct spdk_json_val *object, void *content);
};

struct export_file {
	const struct file_kind *kind;
	const char *serial;
	void *content;
	struct pvfs_error *error;
};

/* Before SPDK starts. A failure ends the process. */
void files_prepare(const char *state_dir);

/*
 * Each takes a struct export_file, as fiber_offload() would pass it. Saving is atomic, and returns
 * when the file is durable. Loading leaves the content alone if there is no file.
 */
int files_save(void *file);
int files_load(void *file);
int files_remove(void *file);

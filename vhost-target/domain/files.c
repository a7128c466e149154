/* SPDX-License-Identifier: BSD-3-Clause */
#include "files.h"

#include <err.h>

#include "durable.h"
#include "json_text.h"
#include "sealed.h"
#include "spdk/string.h"

#define FORMAT 1

static char *folder;

void files_prepare(const char *state_dir)
{
	int parent = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	folder = spdk_sprintf_alloc("%s/exports", state_dir);
	if (parent < 0 || !folder || (mkdir(folder, 0700) && errno != EEXIST) || fsync(parent))
		err(EXIT_FAILURE, "--state-dir: cannot use %s/exports", state_dir);
	close(parent);
}

static struct sealed_file locate(const struct export_file *file, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/%s.%s", folder, file->serial, file->kind->suffix);
	return (struct sealed_file){ .path = path, .format = FORMAT, .mode = 0600 };
}

static void write_object(void *argument, struct spdk_json_write_ctx *w)
{
	const struct export_file *file = argument;

	spdk_json_write_object_begin(w);
	file->kind->write(file->content, w);
	spdk_json_write_object_end(w);
}

int files_save(void *argument)
{
	const struct export_file *file = argument;
	char path[PATH_MAX];
	struct sealed_file sealed = locate(file, path);
	char *text = json_text_write(write_object, argument, SPDK_JSON_WRITE_FLAG_FORMATTED);
	int rc = text ? sealed_save(&sealed, text) : -ENOMEM;

	free(text);
	return rc ? pvfs_fail(file->error, rc, "cannot save %s: %s", path, spdk_strerror(-rc)) : 0;
}

static int read_object(const struct spdk_json_val *object, void *argument, struct pvfs_error *error)
{
	const struct export_file *file = argument;

	if (file->kind->read(object, file->content))
		return 0;
	return pvfs_fail(error, -EUCLEAN, "it is damaged: a member is missing or wrong");
}

int files_load(void *argument)
{
	const struct export_file *file = argument;
	char path[PATH_MAX];
	struct sealed_file sealed = locate(file, path);

	return sealed_load(&sealed, read_object, argument, file->error);
}

int files_remove(void *argument)
{
	const struct export_file *file = argument;
	char path[PATH_MAX];
	int rc = durable_remove(locate(file, path).path);

	return rc ? pvfs_fail(file->error, rc, "cannot remove %s: %s", path, spdk_strerror(-rc)) :
		    0;
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "files.h"

#include <err.h>

#include "json_text.h"
#include "spdk/crc32.h"
#include "spdk/string.h"

#define FORMAT 1
#define MAX_BYTES (256 << 10)

/* The checksum is of all that follows this line. */
#define FIRST_LINE "{\"format\": %u, \"crc32c\": %u,\n"

static int folder = -1;

struct name {
	char text[64];
};

static struct name name_of(const struct export_file *file, const char *ending)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), "%s.%s%s", file->serial, file->kind->suffix, ending);
	return name;
}

static uint32_t checksum(const char *text)
{
	return ~spdk_crc32c_update(text, strlen(text), ~0U);
}

void files_prepare(const char *state_dir)
{
	int parent = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (parent >= 0 && (mkdirat(parent, "exports", 0700) == 0 || errno == EEXIST) &&
	    fsync(parent) == 0)
		folder = openat(parent, "exports", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (folder < 0)
		err(EXIT_FAILURE, "--state-dir: cannot use %s/exports", state_dir);
	close(parent);
}

static void write_object(void *argument, struct spdk_json_write_ctx *w)
{
	const struct export_file *file = argument;

	spdk_json_write_object_begin(w);
	file->kind->write(file->content, w);
	spdk_json_write_object_end(w);
}

static int replace(const struct export_file *file, const char *members)
{
	struct name draft = name_of(file, ".new"), name = name_of(file, "");

	unlinkat(folder, draft.text, 0);

	int fd = openat(folder, draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return -errno;

	bool failed = dprintf(fd, FIRST_LINE "%s", FORMAT, checksum(members), members) < 0 ||
		      fsync(fd) || renameat(folder, draft.text, folder, name.text) || fsync(folder);
	int rc = failed ? -errno : 0;

	close(fd);
	if (failed)
		unlinkat(folder, draft.text, 0);
	return rc;
}

int files_save(void *argument)
{
	const struct export_file *file = argument;
	char *text = json_text_write(write_object, argument, SPDK_JSON_WRITE_FLAG_FORMATTED);
	int rc = text ? replace(file, text + strlen("{\n")) : -ENOMEM;

	free(text);
	return rc ? pvfs_fail(file->error, rc, "cannot save exports/%s: %s", name_of(file, "").text,
			      spdk_strerror(-rc)) :
		    0;
}

static bool read_number(const struct spdk_json_val *object, const char *name, uint32_t *number)
{
	const struct spdk_json_val *value = json_member(object, name);

	return value && spdk_json_decode_uint32(value, number) == 0;
}

/* Returns what is wrong with the text, or NULL. */
static const char *decode(const struct export_file *file, char *text)
{
	const char *line_end = strchr(text, '\n'), *fault = NULL;
	uint32_t format, stated, computed = line_end ? checksum(line_end + 1) : 0;
	struct spdk_json_val *object = json_text_parse(text);

	if (!object || !read_number(object, "format", &format))
		fault = "it is damaged: not JSON with a format";
	else if (format != FORMAT)
		fault = "it has another format: upgrade pvfsd";
	else if (!read_number(object, "crc32c", &stated) || stated != computed)
		fault = "it is damaged: its checksum is wrong";
	else if (!file->kind->read(object, file->content))
		fault = "it is damaged: a member is missing or wrong";
	free(object);
	return fault;
}

int files_load(void *argument)
{
	const struct export_file *file = argument;
	struct name name = name_of(file, "");
	char *text = calloc(1, MAX_BYTES + 1);
	int fd = text ? openat(folder, name.text, O_RDONLY | O_CLOEXEC) : -1;
	const char *fault = NULL;

	if (fd >= 0) {
		fault = read(fd, text, MAX_BYTES) < 0 ? spdk_strerror(errno) : decode(file, text);
		close(fd);
	} else if (errno != ENOENT) {
		fault = spdk_strerror(errno);
	}
	free(text);
	return fault ? pvfs_fail(file->error, -EUCLEAN,
				 "cannot use exports/%s, which is left untouched: %s", name.text,
				 fault) :
		       0;
}

int files_remove(void *argument)
{
	const struct export_file *file = argument;
	struct name name = name_of(file, "");

	unlinkat(folder, name_of(file, ".new").text, 0);
	if (unlinkat(folder, name.text, 0) == 0 ? fsync(folder) == 0 : errno == ENOENT)
		return 0;
	return pvfs_fail(file->error, -errno, "cannot remove exports/%s: %s", name.text,
			 spdk_strerror(errno));
}

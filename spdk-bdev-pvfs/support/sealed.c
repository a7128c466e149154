/* SPDX-License-Identifier: BSD-3-Clause */
#include "sealed.h"

#include "durable.h"
#include "json_text.h"
#include "spdk/crc32.h"
#include "spdk/string.h"

#define MAX_BYTES (64L << 20)

static uint32_t checksum(const char *text)
{
	return ~spdk_crc32c_update(text, strlen(text), ~0U);
}

int sealed_save(const struct sealed_file *file, const char *object)
{
	const char *members = object + strlen("{\n");
	char *text = spdk_sprintf_alloc("{\"format\": %u, \"crc32c\": %u,\n%s", file->format,
					checksum(members), members);
	int rc = text ? durable_replace(file->path, text, file->mode) : -ENOMEM;

	free(text);
	return rc;
}

/* Leaves `*text` NULL if there is no file. */
static int read_text(const char *path, char **text, struct pvfs_error *error)
{
	FILE *file = fopen(path, "re");
	struct stat status;

	if (!file)
		return errno == ENOENT ? 0 : pvfs_fail(error, -errno, "%s", spdk_strerror(errno));

	bool plausible = fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode) &&
			 status.st_size <= MAX_BYTES;
	size_t size = plausible ? (size_t)status.st_size : 0;
	int rc = 0;

	*text = calloc(1, size + 1);
	if (!plausible || !*text || fread(*text, 1, size, file) != size || strlen(*text) != size)
		rc = pvfs_fail(error, -EIO, "it is damaged: not readable as text of up to 64 MiB");
	fclose(file);
	return rc;
}

static bool read_number(const struct spdk_json_val *object, const char *name, uint32_t *number)
{
	const struct spdk_json_val *value = json_member(object, name);

	return value && spdk_json_decode_uint32(value, number) == 0;
}

static int parse(char *text, uint32_t wanted, struct spdk_json_val **object,
		 struct pvfs_error *error)
{
	const char *line_end = strchr(text, '\n');
	uint32_t format, stated, computed = line_end ? checksum(line_end + 1) : 0;

	*object = json_text_parse(text);
	if (!*object || !read_number(*object, "format", &format))
		return pvfs_fail(error, -EUCLEAN, "it is damaged: not JSON with a format");
	if (format != wanted)
		return pvfs_fail(error, -ENOTSUP,
				 "it has format %u, and this pvfsd reads %u: upgrade pvfsd", format,
				 wanted);
	if (!read_number(*object, "crc32c", &stated) || stated != computed)
		return pvfs_fail(error, -EUCLEAN, "it is damaged: its checksum is wrong");
	return 0;
}

int sealed_load(const struct sealed_file *file,
		int (*read)(const struct spdk_json_val *object, void *context,
			    struct pvfs_error *error),
		void *context, struct pvfs_error *error)
{
	struct spdk_json_val *object = NULL;
	struct pvfs_error cause;
	char *text = NULL;
	int rc = read_text(file->path, &text, &cause);

	if (!rc && text)
		rc = parse(text, file->format, &object, &cause);
	if (!rc && text)
		rc = read(object, context, &cause);
	free(object);
	free(text);
	return rc ? pvfs_fail(error, rc, "cannot use %s, which is left untouched: %s", file->path,
			      cause.text) :
		    0;
}

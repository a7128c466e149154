/* SPDX-License-Identifier: BSD-3-Clause */
#include "witness.h"

#include "spdk/log.h"
#include "spdk/string.h"
#include "support/durable.h"
#include "support/json_text.h"
#include "support/sealed.h"

struct note {
	char path[PATH_MAX];
	struct witness witness;
};

static struct sealed_file file_of(const struct note *note)
{
	return (struct sealed_file){ .path = note->path, .format = 1, .mode = 0666 };
}

static int run_on_note(int (*function)(void *), struct note *note, const char *folder,
		       const struct spdk_uuid *pool)
{
	char uuid[SPDK_UUID_STRING_LEN];

	if (!folder)
		return 0;
	spdk_uuid_fmt_lower(uuid, sizeof(uuid), pool);
	snprintf(note->path, sizeof(note->path), "%s/mirror-%s.json", folder, uuid);
	return fiber_offload(function, note);
}

static bool read_number(const struct spdk_json_val *object, const char *name, uint64_t *number)
{
	const struct spdk_json_val *value = json_member(object, name);

	return value && spdk_json_decode_uint64(value, number) == 0;
}

static int read_members(const struct spdk_json_val *object, void *context, struct pvfs_error *error)
{
	struct witness witness;

	if (!read_number(object, "mirror", &witness.mirror) ||
	    !read_number(object, "generation", &witness.generation) ||
	    !read_number(object, "current", &witness.current))
		return pvfs_fail(error, -EUCLEAN, "it lacks a member");
	*(struct witness *)context = witness;
	return 0;
}

static int load(void *argument)
{
	struct note *note = argument;
	struct sealed_file file = file_of(note);
	struct pvfs_error ignored;

	return sealed_load(&file, read_members, &note->witness, &ignored);
}

struct witness witness_load(const char *folder, const struct spdk_uuid *pool)
{
	struct note note = { 0 };

	run_on_note(load, &note, folder, pool);
	return note.witness;
}

static int remove_note(void *argument)
{
	return durable_remove(((const struct note *)argument)->path);
}

static int save(void *argument)
{
	const struct note *note = argument;
	struct sealed_file file = file_of(note);
	char text[128];

	snprintf(text, sizeof(text), "{\n\"mirror\": %lu, \"generation\": %lu, \"current\": %lu}\n",
		 note->witness.mirror, note->witness.generation, note->witness.current);

	int rc = sealed_save(&file, text);
	struct note old = *note;

	if (!rc)
		return 0;
	SPDK_WARNLOG("cannot save %s: %s\n", note->path, spdk_strerror(-rc));
	/* After these, the old note is untouched. It may say the same. */
	old.witness = (struct witness){ 0 };
	if ((rc == -EROFS || rc == -EACCES || rc == -EPERM) && load(&old) == 0 &&
	    old.witness.mirror == note->witness.mirror &&
	    old.witness.current == note->witness.current)
		return 0;
	return remove_note(argument);
}

int witness_save(const char *folder, const struct label *label)
{
	struct note note = { .witness = { label->mirror, label->generation, label->current } };

	return run_on_note(save, &note, folder, &label->pool);
}

int witness_remove(const char *folder, const struct spdk_uuid *pool)
{
	return run_on_note(remove_note, &(struct note){ 0 }, folder, pool);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "medium.h"

#include "spdk/json.h"
#include "spdk/module/bdev/nvme.h"
#include "spdk/string.h"
#include "spdk/util.h"

/* A program need not link the NVMe module. If it has an NVMe bdev, it has this too. */
#pragma weak spdk_bdev_nvme_get_opts

#define MAX_STACK_DEPTH 16

/* A bdev's description of itself: SPDK has no other public way to learn what it stands on. */
struct description {
	char text[32768];
	size_t length;
	struct spdk_json_val values[2048];
	size_t count;
};

static int append_text(void *context, const void *data, size_t size)
{
	struct description *description = context;

	if (size > sizeof(description->text) - description->length)
		return -1;
	memcpy(description->text + description->length, data, size);
	description->length += size;
	return 0;
}

static bool describe(struct spdk_bdev *bdev, struct description *description)
{
	description->length = 0;

	struct spdk_json_write_ctx *w = spdk_json_write_begin(append_text, description, 0);

	if (!w)
		return false;
	spdk_json_write_object_begin(w);
	spdk_bdev_dump_info_json(bdev, w);
	spdk_json_write_object_end(w);
	if (spdk_json_write_end(w))
		return false;

	ssize_t count = spdk_json_parse(description->text, description->length, description->values,
					SPDK_COUNTOF(description->values), NULL,
					SPDK_JSON_PARSE_FLAG_DECODE_IN_PLACE);

	description->count = (size_t)count;
	return count > 0 && description->count <= SPDK_COUNTOF(description->values);
}

/* The value of the first member of that name, at any depth, or NULL. */
static const struct spdk_json_val *member(const struct description *description, const char *name)
{
	for (size_t i = 0; i + 1 < description->count; i++) {
		if (description->values[i].type == SPDK_JSON_VAL_NAME &&
		    spdk_json_strequal(&description->values[i], name))
			return &description->values[i + 1];
	}
	return NULL;
}

static bool copy_string(const struct spdk_json_val *value, char *out, size_t size)
{
	if (!value || value->type != SPDK_JSON_VAL_STRING || value->len >= size)
		return false;
	memcpy(out, value->start, value->len);
	out[value->len] = '\0';
	return true;
}

static bool module_is(const struct spdk_bdev *bdev, const char *name)
{
	return strcmp(spdk_bdev_get_module_name(bdev), name) == 0;
}

/* The one bdev under a layer that keeps no data or metadata in memory, or NULL. */
static struct spdk_bdev *layer_below(struct spdk_bdev *bdev, const struct description *description)
{
	const struct spdk_json_val *value = NULL;
	char name[PATH_MAX];

	if (module_is(bdev, "passthru") || module_is(bdev, "delay"))
		value = member(description, "base_bdev_name");
	else if (module_is(bdev, "error") || module_is(bdev, "split") || module_is(bdev, "gpt"))
		value = member(description, "base_bdev");
	return copy_string(value, name, sizeof(name)) ? spdk_bdev_get_by_name(name) : NULL;
}

static int classify_nvme(struct spdk_bdev *bdev, const struct description *description,
			 struct medium *medium, struct pvfs_error *error)
{
	struct spdk_bdev_nvme_opts options;

	/* SPDK lets nobody change the option while a controller is attached. */
	spdk_bdev_nvme_get_opts(&options, sizeof(options));
	if (spdk_bdev_has_write_cache(bdev) && !options.enable_flush)
		return pvfs_fail(
			error, -ENOTSUP,
			"NVMe bdev '%s' would drop flushes: call bdev_nvme_set_options with "
			"--enable-flush before attaching its controller",
			spdk_bdev_get_name(bdev));
	medium->kind = MEDIUM_DRIVE;
	medium->needs_dma = member(description, "pci_address") != NULL;
	return 0;
}

static int classify(struct spdk_bdev *bdev, const struct description *description,
		    struct medium *medium, struct pvfs_error *error)
{
	if (module_is(bdev, "malloc") || module_is(bdev, "null")) {
		medium->kind = MEDIUM_MEMORY;
		return 0;
	}
	if (module_is(bdev, "nvme"))
		return classify_nvme(bdev, description, medium, error);
	if ((module_is(bdev, "aio") || module_is(bdev, "uring")) &&
	    copy_string(member(description, "filename"), medium->path, sizeof(medium->path))) {
		const struct spdk_json_val *read_only = member(description, "readonly");

		medium->kind = MEDIUM_FILE;
		medium->read_only = read_only && read_only->type == SPDK_JSON_VAL_TRUE;
		return 0;
	}
	return pvfs_fail(error, -ENOTSUP,
			 "a flush is not known to reach the medium through %s bdev '%s': use an "
			 "nvme, uring or aio bdev",
			 spdk_bdev_get_module_name(bdev), spdk_bdev_get_name(bdev));
}

int medium_find(struct spdk_bdev *bdev, struct medium *medium, struct pvfs_error *error)
{
	static struct description description; /* large, and for the application thread alone */

	*medium = (struct medium){ 0 };
	for (int depth = 0; depth < MAX_STACK_DEPTH; depth++) {
		if (!describe(bdev, &description))
			return pvfs_fail(error, -EINVAL, "bdev '%s' does not describe itself",
					 spdk_bdev_get_name(bdev));

		struct spdk_bdev *below = layer_below(bdev, &description);

		if (!below)
			return classify(bdev, &description, medium, error);
		medium->stacked = true;
		bdev = below;
	}
	return pvfs_fail(error, -ELOOP, "more than %d bdevs are stacked", MAX_STACK_DEPTH);
}

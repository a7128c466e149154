/* SPDX-License-Identifier: BSD-3-Clause */
#include "recipe.h"

#include "layers/device/medium.h"
#include "spdk/bdev_private.h"
#include "spdk/keyring.h"
#include "spdk/string.h"
#include "support/fiber.h"
#include "support/json_text.h"
#include "support/own_rpc.h"

struct picking {
	struct medium medium;
	struct spdk_json_val *calls, *keys;
};

static bool member_is(const struct spdk_json_val *call, const char *name, const char *text)
{
	const struct spdk_json_val *value = json_member(call, name);

	return value && spdk_json_strequal(value, text);
}

/* Each layer has its own word for it. */
static const struct spdk_json_val *base_of(const struct spdk_json_val *call)
{
	static const char *const names[] = { "base_bdev_name", "base_bdev", "base_name" };
	const struct spdk_json_val *base = NULL;

	for (size_t i = 0; !base && i < SPDK_COUNTOF(names); i++)
		base = json_member(call, names[i]);
	return base;
}

static bool makes_nvme(const struct spdk_json_val *call, const char *controller)
{
	return member_is(call, "method", "bdev_nvme_set_options") ||
	       (member_is(call, "method", "bdev_nvme_attach_controller") &&
		member_is(call, "name", controller));
}

static bool makes(const struct spdk_json_val *call, const struct medium *medium,
		  const struct spdk_bdev *bdev, const struct spdk_bdev *below)
{
	char method[64];

	if (strcmp(bdev->module->name, "nvme") == 0)
		return makes_nvme(call, medium->name);
	if (below && strcmp(bdev->module->name, "gpt") == 0)
		return member_is(call, "method", "bdev_examine") &&
		       member_is(call, "name", below->name);

	/* split and error name their bdevs themselves, after the one below. */
	snprintf(method, sizeof(method), "bdev_%s_create", bdev->module->name);
	return member_is(call, "method", method) &&
	       (member_is(call, "name", bdev->name) ||
		(below && base_of(call) && spdk_json_strequal(base_of(call), below->name)));
}

static void write_all_calls(void *unused, struct spdk_json_write_ctx *w)
{
	spdk_bdev_subsystem_config_json(w);
}

static void write_all_keys(void *unused, struct spdk_json_write_ctx *w)
{
	spdk_json_write_array_begin(w);
	spdk_keyring_write_config(w);
	spdk_json_write_array_end(w);
}

/* A key's call has only its name and its file's path. */
static void write_keys_of(const struct spdk_json_val *call, const struct spdk_json_val *keys,
			  struct spdk_json_write_ctx *w)
{
	char name[PATH_MAX];

	for (const struct spdk_json_val *key = NULL; (key = json_element(keys, key));) {
		if (json_copy_string(json_member(key, "name"), name, sizeof(name)) &&
		    (member_is(call, "dhchap_key", name) ||
		     member_is(call, "dhchap_ctrlr_key", name) || member_is(call, "psk", name)))
			spdk_json_write_val(w, key);
	}
}

static void write_picked_calls(void *context, struct spdk_json_write_ctx *w)
{
	const struct picking *picking = context;
	const struct spdk_bdev *below = NULL;

	spdk_json_write_array_begin(w);
	for (unsigned int i = picking->medium.depth; i-- > 0; below = picking->medium.layers[i]) {
		for (const struct spdk_json_val *call = NULL;
		     (call = json_element(picking->calls, call));) {
			if (!makes(call, &picking->medium, picking->medium.layers[i], below))
				continue;
			write_keys_of(call, picking->keys, w);
			spdk_json_write_val(w, call);
		}
	}
	spdk_json_write_array_end(w);
}

char *recipe_for(struct spdk_bdev *bdev)
{
	char *all = json_text_write(write_all_calls, NULL, 0), *recipe = NULL;
	char *keys = json_text_write(write_all_keys, NULL, 0);
	struct picking picking = { .calls = json_text_parse(all), .keys = json_text_parse(keys) };
	struct pvfs_error error;

	if (picking.calls && picking.keys && medium_find(bdev, &picking.medium, &error) == 0)
		recipe = json_text_write(write_picked_calls, &picking, 0);
	free(picking.calls);
	free(picking.keys);
	free(all);
	free(keys);
	return recipe;
}

bool recipe_is_remote(const char *recipe)
{
	char *text = strdup(recipe);
	struct spdk_json_val *calls = json_text_parse(text);
	bool remote = false;

	for (const struct spdk_json_val *call = NULL; calls && (call = json_element(calls, call));)
		remote |= member_is(call, "method", "bdev_pvfs_rbd_create") ||
			  member_is(call, "trtype", "TCP");
	free(calls);
	free(text);
	return remote;
}

bool recipe_source(const char *recipe, char *source, size_t size)
{
	char *text = recipe ? strdup(recipe) : NULL;
	struct spdk_json_val *calls = json_text_parse(text);
	bool found = calls && json_copy_string(json_member(calls, "filename") ?:
						       json_member(calls, "traddr"),
					       source, size);

	free(calls);
	free(text);
	return found;
}

static int look_for(void *path)
{
	return access(path, F_OK) ? -errno : 0;
}

static int replay_call(const struct spdk_json_val *call, struct pvfs_error *error)
{
	char path[PATH_MAX], method[64] = "a call", message[256] = "no answer";

	/* Asked every few seconds for a file that is missing, SPDK would log each time. */
	int missing = json_copy_string(json_member(call, "filename"), path, sizeof(path)) ?
			      fiber_offload(look_for, path) :
			      0;

	if (missing)
		return pvfs_fail(error, -ENOENT, "%s: %s", path, spdk_strerror(-missing));

	char *text = own_rpc(json_text_of(call));
	struct spdk_json_val *answer = json_text_parse(text);
	int rc = 0;

	if (!answer || json_copy_string(json_member(answer, "message"), message, sizeof(message))) {
		json_copy_string(json_member(call, "method"), method, sizeof(method));
		rc = pvfs_fail(error, -EIO, "%s failed: %s", method, message);
	}
	free(answer);
	free(text);
	return rc;
}

static struct spdk_bdev *bdev_named(const struct spdk_json_val *name)
{
	char text[PATH_MAX];

	return json_copy_string(name, text, sizeof(text)) ? spdk_bdev_get_by_name(text) : NULL;
}

/*
 * A layer outlives its base as a name, refuses to be made twice, and waits to be shown the base
 * again. SPDK would show it to every module, and some parse what they find there.
 */
static void show_base_to_layer(const struct spdk_json_val *call)
{
	struct spdk_bdev *base = bdev_named(base_of(call));
	char method[64], name[64];

	if (!base || !json_copy_string(json_member(call, "method"), method, sizeof(method)) ||
	    sscanf(method, "bdev_%63[a-z]_create", name) != 1)
		return;

	struct spdk_bdev_module *module = spdk_bdev_module_list_find(name);

	if (module && !bdev_is_claimed(base))
		bdev_examine_with(base, module);
}

bool recipe_call_is_done(const struct spdk_json_val *call)
{
	const struct spdk_json_val *name = json_member(call, "name");
	char text[PATH_MAX];

	if (!member_is(call, "method", "keyring_file_add_key"))
		return !member_is(call, "method", "bdev_examine") && bdev_named(name);

	struct spdk_key *key =
		json_copy_string(name, text, sizeof(text)) ? spdk_keyring_get_key(text) : NULL;

	spdk_keyring_put_key(key);
	return key != NULL;
}

int recipe_follow(const char *recipe, struct pvfs_error *error)
{
	char *text = strdup(recipe);
	struct spdk_json_val *calls = json_text_parse(text);
	struct pvfs_error failure = { -ENOMEM, "out of memory" };
	int rc = calls ? 0 : -ENOMEM;

	for (const struct spdk_json_val *call = NULL;
	     calls && rc != -ENOENT && (call = json_element(calls, call));) {
		if (recipe_call_is_done(call) || (base_of(call) && !bdev_named(base_of(call))))
			continue;
		if (replay_call(call, &failure)) {
			rc = failure.code;
			show_base_to_layer(call);
		}
	}
	if (rc)
		*error = failure;
	free(calls);
	free(text);
	return rc;
}

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Our part of `rpc.py save_config`: the calls with which `load_config` serves the same pools and
 * volumes again. They follow SPDK's own calls, which make the bases.
 */
#include "catalog/recipe.h"
#include "catalog/records.h"
#include "spdk/config_section.h"
#include "support/json_text.h"

static void begin_call(struct spdk_json_write_ctx *w, const char *method)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "method", method);
	spdk_json_write_named_object_begin(w, "params");
}

static void end_call(struct spdk_json_write_ctx *w)
{
	spdk_json_write_object_end(w);
	spdk_json_write_object_end(w);
}

/* SPDK writes the calls only for the bdevs that it has now. */
static void write_missing_base(const struct base *base, struct spdk_json_write_ctx *w)
{
	if (spdk_bdev_get_by_name(base->bdev) || !base->recipe)
		return;

	char *text = strdup(base->recipe);
	struct spdk_json_val *calls = json_text_parse(text);

	for (const struct spdk_json_val *call = NULL;
	     calls && (call = json_element(calls, call));) {
		if (!recipe_call_is_done(call) &&
		    !spdk_json_strequal(json_member(call, "method"), "bdev_nvme_set_options"))
			spdk_json_write_val(w, call);
	}
	free(calls);
	free(text);
}

static void write_pool(const struct pool_record *record, struct spdk_json_write_ctx *w)
{
	write_missing_base(&record->base, w);
	if (record->mirror.bdev)
		write_missing_base(&record->mirror, w);
	begin_call(w, "pvfs_pool_import");
	spdk_json_write_named_string(w, "name", record->name);
	pool_record_write_sources(record, w);
	if (record->mirror.bdev)
		spdk_json_write_named_uint64(w, "scrub_interval_s", record->scrub_interval_s);
	end_call(w);
}

static void write_whole_volume(const struct volume_record *record, struct spdk_json_write_ctx *w)
{
	write_missing_base(&record->base, w);
	begin_call(w, "bdev_pvfs_create");
	spdk_json_write_named_string(w, "name", record->name);
	spdk_json_write_named_string(w, "vm", record->vm->name);
	base_write(&record->base, w);
	spdk_json_write_named_uint32(w, "block_size", record->block_size);
	spdk_json_write_named_bool(w, "read_only", record->read_only);
	if (!record->base.recipe || !recipe_is_remote(record->base.recipe))
		spdk_json_write_named_uuid(w, "uuid", &record->uuid);
	end_call(w);
}

static void write_volume(const struct volume_record *record, struct spdk_json_write_ctx *w)
{
	if (!record->pool)
		write_whole_volume(record, w);
	if (record->grant.given) {
		begin_call(w, "bdev_pvfs_allow");
		spdk_json_write_named_string(w, "name", record->name);
		grant_write(&record->grant, w);
		end_call(w);
	}
	begin_call(w, "pvfs_vm_set");
	vm_write(record->vm, w);
	end_call(w);
}

static void write_config(struct spdk_json_write_ctx *w)
{
	const struct volume_record *volume;
	const struct pool_record *pool;

	spdk_json_write_array_begin(w);
	TAILQ_FOREACH(pool, &catalog.pools, link)
		write_pool(pool, w);
	TAILQ_FOREACH(volume, &catalog.volumes, link) {
		if (!volume_is_draft(volume))
			write_volume(volume, w);
	}
	spdk_json_write_array_end(w);
}

__attribute__((constructor)) static void register_section(void)
{
	config_section_register(write_config);
}

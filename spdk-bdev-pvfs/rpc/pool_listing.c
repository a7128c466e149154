/* SPDX-License-Identifier: BSD-3-Clause */
/* The method that lists pools. */
#include "catalog/recipe.h"
#include "catalog/records.h"
#include "guards.h"
#include "listings.h"
#include "pool/capacity.h"

static const char *drive_state(const struct pool_stack *stack, const struct member *member)
{
	if (!stack)
		return "offline";
	if (!member)
		return "missing";
	return !stack->mirror || mirror_is_current(stack->mirror, member) ? "current" : "behind";
}

static void describe_drive(const struct pool_stack *stack, const struct base *base,
			   struct spdk_json_write_ctx *w)
{
	const struct member *member = stack ? drives_find(stack, base->bdev) : NULL;
	char source[PATH_MAX];

	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "base_bdev", base->bdev);
	if (recipe_source(base->recipe, source, sizeof(source)))
		spdk_json_write_named_string(w, "source", source);
	spdk_json_write_named_string(w, "state", drive_state(stack, member));
	if (member)
		spdk_json_write_named_uint64(w, "repaired_blocks", member->repaired_blocks);
	if (stack && !member)
		spdk_json_write_named_string(w, "reason", stack_absence(stack));
	spdk_json_write_object_end(w);
}

static void write_counts(uint64_t repaired, uint64_t differing, uint64_t unreadable,
			 struct spdk_json_write_ctx *w)
{
	spdk_json_write_named_uint64(w, "repaired_blocks", repaired);
	spdk_json_write_named_uint64(w, "differing_blocks", differing);
	spdk_json_write_named_uint64(w, "unreadable_blocks", unreadable);
}

static void describe_scrub(struct pool_stack *stack, struct spdk_json_write_ctx *w)
{
	const struct scrub_record *record = stack_scrub_record(stack);
	const struct affected_list *list = &stack->affected;

	if (stack->mirror)
		spdk_json_write_named_uint64(w, "repaired_blocks", stack->mirror->repaired_blocks);
	if (!record->ended_at && !record->differing)
		return;
	spdk_json_write_named_object_begin(w, "scrub");
	spdk_json_write_named_uint64(w, "ended", record->ended_at);
	write_counts(record->repaired, record->differing, record->unreadable, w);
	spdk_json_write_named_array_begin(w, "volumes");
	for (const struct affected *each = list->items; each < list->items + list->count; each++) {
		spdk_json_write_object_begin(w);
		spdk_json_write_named_string(w, "name", each->name);
		write_counts(each->blocks[FOUND_REPAIRED], each->blocks[FOUND_DIFFERING],
			     each->blocks[FOUND_UNREADABLE], w);
		spdk_json_write_named_uint64(w, "first_offset", each->first_offset);
		spdk_json_write_object_end(w);
	}
	spdk_json_write_array_end(w);
	spdk_json_write_named_bool(w, "has_more_volumes", list->has_more);
	spdk_json_write_object_end(w);
}

static void describe_pool(struct pool_stack *stack, struct spdk_json_write_ctx *w)
{
	struct pool_space space = pool_space(stack->pool);
	const char *failure = stack_failure(stack);

	spdk_json_write_named_uint64(w, "size_bytes", space.size);
	spdk_json_write_named_uint64(w, "used_bytes", space.used);
	spdk_json_write_named_uint64(w, "reserved_bytes", space.reserved);
	spdk_json_write_named_uint64(w, "available_bytes", space.available);
	spdk_json_write_named_uint32(w, "cluster_kib", CLUSTER_BYTES >> 10);
	spdk_json_write_named_uint32(w, "block_size", stack->traits.block_size);
	spdk_json_write_named_bool(w, "sparse", pool_is_sparse(stack->pool));
	drive_traits_describe(&stack->traits, w);
	describe_scrub(stack, w);
	if (failure)
		spdk_json_write_named_string(w, "failure", failure);
}

static void list_pools(struct spdk_json_write_ctx *w)
{
	const struct pool_record *record;

	TAILQ_FOREACH(record, &catalog.pools, link) {
		spdk_json_write_object_begin(w);
		pool_record_write(record, w);
		spdk_json_write_named_uint64(w, "scrub_interval_s", record->scrub_interval_s);
		write_condition(record->stack, &record->why, w);
		spdk_json_write_named_string(w, "health", stack_health(record->stack));
		spdk_json_write_named_bool(w, "encrypted",
					   record->key.file || record->key.credential);
		spdk_json_write_named_array_begin(w, "drives");
		describe_drive(record->stack, &record->base, w);
		if (record->mirror.bdev)
			describe_drive(record->stack, &record->mirror, w);
		spdk_json_write_array_end(w);
		if (record->stack)
			describe_pool(record->stack, w);
		spdk_json_write_object_end(w);
	}
}

static int reply_with_pools(struct rpc_call *call, struct pvfs_error *error)
{
	return rpc_reply_array(call, list_pools);
}
PVFS_RPC(pvfs_pool_list, .handler = reply_with_pools, .guard = without_catalog_lock)

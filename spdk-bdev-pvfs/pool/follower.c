/* SPDX-License-Identifier: BSD-3-Clause */
#include "follower.h"

#include "drain.h"
#include "spdk/util.h"

void follower_start(struct follower *follower, struct pool *pool, struct pool_disk *disk)
{
	uint64_t leaves = spdk_divide_round_up(disk->entry.size, LEAF_BYTES);

	*follower = (struct follower){
		.disk = disk,
		.limit = UINT64_MAX,
		.sets = (struct block_set **)memory_allocate(leaves * sizeof(void *)),
	};
	disk->follower = follower;
	disk->is_followed = true;
	drain_requests(pool);
}

void follower_set_limit(struct follower *follower, uint64_t limit)
{
	bool is_held = follower->blocks >= limit;

	follower->limit = limit;
	if (follower->disk->is_held != is_held)
		follower->disk->is_held = is_held;
}

void follower_stop(struct follower *follower)
{
	if (!follower->disk)
		return;
	follower->disk->follower = NULL;
	follower->disk->is_followed = false;
	follower->disk->is_held = false;
	for (size_t i = 0; i < follower->leaves.count; i++)
		free(follower->sets[follower->leaves.items[i]]);
	free(follower->leaves.items);
	free((void *)follower->sets);
	*follower = (struct follower){ 0 };
}

void follower_note(struct follower *follower, uint64_t offset, uint64_t length)
{
	uint64_t leaf = offset / LEAF_BYTES, within = offset % LEAF_BYTES;
	struct block_run run = { (unsigned int)(within / BLOCK_BYTES),
				 (unsigned int)spdk_divide_round_up(within + length, BLOCK_BYTES) };

	if (leaf >= follower->next_leaf)
		return;
	if (!follower->sets[leaf]) {
		follower->sets[leaf] = memory_allocate(sizeof(struct block_set));
		ARRAY_APPEND(follower->leaves, leaf);
	}
	follower->blocks += block_set_add(follower->sets[leaf], run);
	follower_set_limit(follower, follower->limit);
}

void follower_take(struct follower *follower, uint64_t leaf, struct block_set *set)
{
	*set = *follower->sets[leaf];
	free(follower->sets[leaf]);
	follower->sets[leaf] = NULL;
	for (unsigned int i = 0; i < CLUSTERS_PER_LEAF; i++)
		follower->blocks -= __builtin_popcount(set->clusters[i]);
	follower_set_limit(follower, follower->limit);
}

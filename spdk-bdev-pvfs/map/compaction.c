/* SPDX-License-Identifier: BSD-3-Clause */
#include "compaction.h"

#include <stdlib.h>

struct place_use {
	uint64_t place; /* 0 in a free slot */
	uint32_t leaves;
	uint16_t blocks; /* that any map refers to */
	uint8_t cluster;
	bool is_private : 1;  /* to a volume */
	bool is_writable : 1; /* by a volume, in place */
	bool is_faulty : 1;
};

static struct place_use *slot_for(const struct survey *survey, uint64_t place)
{
	size_t mask = survey->capacity - 1, at = place * UINT64_C(0x9e3779b97f4a7c15) >> 32 & mask;

	while (survey->uses[at].place && survey->uses[at].place != place)
		at = (at + 1) & mask;
	return &survey->uses[at];
}

static void grow_table(struct survey *survey)
{
	struct place_use *old = survey->uses;
	size_t old_capacity = survey->capacity;

	survey->capacity = old_capacity ? 2 * old_capacity : (size_t)4 * CLUSTERS_PER_LEAF;
	survey->uses = memory_allocate(survey->capacity * sizeof(*old));
	for (size_t i = 0; i < old_capacity; i++) {
		if (old[i].place)
			*slot_for(survey, old[i].place) = old[i];
	}
	free(old);
}

static struct place_use *use_of(struct survey *survey, uint64_t place, unsigned int cluster)
{
	if (2 * survey->use_count >= survey->capacity)
		grow_table(survey);

	struct place_use *use = slot_for(survey, place);

	if (!use->place) {
		*use = (struct place_use){ .place = place, .cluster = (uint8_t)cluster };
		survey->use_count++;
	}
	use->is_faulty |= use->cluster != cluster;
	return use;
}

static void add_pairs(struct survey *survey, const struct extent_walk *walk)
{
	const struct extent *extent = walk->extent;

	for (const struct extent *later = extent;
	     later > walk->list->extents && later[-1].first == extent->first; later--) {
		struct move pair = { later[-1].place, extent->place, .cluster = extent->first };

		/* The blocks in use only grow as the survey goes on, so this pair may yet fail. */
		if (!(slot_for(survey, pair.from)->blocks & slot_for(survey, pair.to)->blocks))
			ARRAY_APPEND(survey->pairs, pair);
	}
}

void survey_add(struct survey *survey, const struct forest *forest, struct map *map, bool is_volume)
{
	struct node *leaf = tree_find(&map->tree, survey->leaf);

	if (!leaf || atomic_exchange(&leaf->is_watched, true))
		return;

	bool is_private = is_volume && tree_leaf_is_private(&map->tree, survey->leaf);
	struct extent_walk walk = extents_walk(leaf->extents, 0, CLUSTERS_PER_LEAF - 1);

	while (extents_next(&walk)) {
		bool is_writable = is_volume && walk.extent->generation == map->generation;

		for (uint32_t i = 0; i < walk.places.count; i++) {
			struct place_use *use =
				use_of(survey, walk.places.first + i, walk.cluster + i);

			use->leaves += !walk.repeats_place;
			use->blocks |= walk.extent->blocks;
			use->is_writable |= is_writable;
			use->is_faulty |= is_writable && !is_private;
			use->is_private |=
				is_writable ||
				(is_private && space_references(&forest->space, use->place) == 1);
		}
		if (walk.repeats_cluster && !walk.repeats_place)
			add_pairs(survey, &walk);
	}
}

void survey_destroy(struct survey *survey)
{
	free(survey->uses);
	free(survey->pairs.items);
}

void survey_plan(const struct survey *survey, size_t pair, struct move moves[CLUSTERS_PER_LEAF])
{
	const struct move *candidate = &survey->pairs.items[pair];
	const struct place_use *from = slot_for(survey, candidate->from);
	const struct place_use *to = slot_for(survey, candidate->to);

	/* A volume that lost its own place to a shared one would only need another. */
	if (moves[candidate->cluster].from || (from->blocks & to->blocks) ||
	    from->is_private != to->is_private)
		return;
	if (__builtin_popcount(from->blocks) > __builtin_popcount(to->blocks)) {
		const struct place_use *fuller = from;

		from = to;
		to = fuller;
	}
	moves[candidate->cluster] =
		(struct move){ from->place, to->place, from->blocks, candidate->cluster };
}

uint64_t survey_find_fault(const struct survey *survey, const struct forest *forest)
{
	for (size_t i = 0; i < survey->capacity; i++) {
		const struct place_use *use = &survey->uses[i];

		if (use->place && (use->is_faulty || (use->is_writable && use->leaves > 1) ||
				   use->leaves != space_references(&forest->space, use->place)))
			return use->place;
	}
	return 0;
}

void map_stop_watching(struct map *map, uint64_t leaf)
{
	struct node *node = tree_find(&map->tree, leaf);

	if (node)
		node->is_watched = false;
}

void map_apply_move(struct forest *forest, struct map *map, uint64_t leaf, const struct move *move,
		    struct borders borders)
{
	struct node *node = tree_find(&map->tree, leaf);
	struct cluster cluster;
	bool found = false;

	if (!node)
		return;
	extents_unpack(node->extents, move->cluster, &cluster);
	for (unsigned int i = 0; i < BLOCKS_PER_CLUSTER; i++) {
		if (cluster.blocks[i].place == move->from) {
			cluster.blocks[i].place = move->to;
			found = true;
		}
	}
	if (found)
		node_set_extents(forest, node,
				 extents_with_cluster(node->extents, move->cluster, &cluster,
						      map->borders.latest ? map->borders : borders),
				 move->cluster, move->cluster);
}

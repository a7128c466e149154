/* SPDX-License-Identifier: BSD-3-Clause */
#include "extents.h"

#include <string.h>

#include "memory.h"

_Static_assert(sizeof(struct extent) == 12, "the format is fixed");

struct extent_walk extents_walk(const struct extent_list *list, unsigned int first,
				unsigned int last)
{
	return (struct extent_walk){
		.list = list, .first = first, .last = last, .next = extents_find(list, first)
	};
}

bool extents_next(struct extent_walk *walk)
{
	const struct extent_list *list = walk->list;

	if (!list || walk->next == list->count || list->extents[walk->next].first > walk->last)
		return false;

	const struct extent *extent = walk->extent = &list->extents[walk->next];
	unsigned int last = extent_last(extent) < walk->last ? extent_last(extent) : walk->last;

	walk->cluster = extent->first > walk->first ? extent->first : walk->first;
	walk->places = (struct place_run){ (uint64_t)extent->place + walk->cluster - extent->first,
					   last - walk->cluster + 1 };
	walk->repeats_cluster = walk->repeats_place = false;
	for (uint32_t i = walk->next++; i > 0 && list->extents[i - 1].first == extent->first; i--) {
		walk->repeats_cluster = true;
		walk->repeats_place |= list->extents[i - 1].place == extent->place;
	}
	return true;
}

void extents_unpack(const struct extent_list *list, unsigned int index, struct cluster *cluster)
{
	*cluster = (struct cluster){ 0 };
	for (struct extent_walk walk = extents_walk(list, index, index); extents_next(&walk);) {
		const struct extent *extent = walk.extent;
		struct block block = { walk.places.first, extent->generation,
				       extent->is_partial ? extent->zero_sectors : 0 };

		for (unsigned int left = extent->blocks; left; left &= left - 1)
			cluster->blocks[__builtin_ctz(left)] = block;
	}
}

/* Blocks of one place share an extent, which gets the latest of their generations. */
static bool may_share(const struct extent *extent, const struct block *block,
		      struct borders borders)
{
	return !extent->is_partial && extent->place == block->place &&
	       (extent->generation < borders.latest) == (block->generation < borders.latest) &&
	       (extent->generation < borders.earlier) == (block->generation < borders.earlier);
}

static unsigned int pack(const struct cluster *cluster, unsigned int index, struct borders borders,
			 struct extent *extents)
{
	unsigned int count = 0;

	for (unsigned int i = 0; i < BLOCKS_PER_CLUSTER; i++) {
		const struct block *block = &cluster->blocks[i];
		unsigned int at = block->zero_sectors ? count : 0;

		if (!block->place)
			continue;
		while (at < count && !may_share(&extents[at], block, borders))
			at++;
		if (at == count)
			extents[count++] = (struct extent){
				.place = block->place,
				.is_partial = block->zero_sectors != 0,
				.first = (uint8_t)index,
				.last = block->zero_sectors ?: (uint8_t)index,
			};
		extents[at].blocks |= 1U << i;
		if (block->generation > extents[at].generation)
			extents[at].generation = block->generation;
	}
	return count;
}

static bool is_alone(const struct extent_list *list, uint32_t at)
{
	const struct extent *extent = &list->extents[at];

	return !extent->is_partial && (at == 0 || extent[-1].first != extent->first) &&
	       (at + 1 == list->count || extent[1].first != extent->first);
}

/* Makes the extent at `at` part of the one before, if it continues that. */
static void join(struct extent_list *list, uint32_t at)
{
	if (at == 0 || at >= list->count || !is_alone(list, at - 1) || !is_alone(list, at))
		return;

	struct extent *before = &list->extents[at - 1], *after = before + 1;

	if (before->last + 1 != after->first || before->blocks != after->blocks ||
	    before->generation != after->generation ||
	    (uint64_t)before->place + after->first - before->first != after->place)
		return;
	before->last = after->last;
	memmove(after, after + 1, (--list->count - at) * sizeof(*after));
}

/* The list with `count` other extents for clusters `first` to `last`. */
static struct extent_list *replace(const struct extent_list *list, unsigned int first,
				   unsigned int last, const struct extent *extents, uint32_t count)
{
	static const struct extent_list empty;

	list = list ?: &empty;

	/* An extent that reaches over an end of the range is among those before or after. */
	uint32_t before = extents_find(list, first), resume = extents_find(list, last + 1);
	bool cuts_head = before < list->count && list->extents[before].first < first;
	uint32_t after = list->count - resume;

	before += cuts_head;
	if (before + count + after == 0)
		return NULL;

	struct extent_list *made = memory_resize(NULL, extents_bytes(before + count + after));
	struct extent *tail = made->extents + before + count;

	made->count = before + count + after;
	memcpy(made->extents, list->extents, before * sizeof(*tail));
	for (uint32_t i = 0; i < count; i++)
		made->extents[before + i] = extents[i];
	memcpy(tail, list->extents + resume, after * sizeof(*tail));
	if (cuts_head)
		made->extents[before - 1].last = (uint8_t)(first - 1);
	if (after && tail->first <= last) {
		tail->place += last + 1 - tail->first;
		tail->first = (uint8_t)(last + 1);
	}
	join(made, before + count);
	join(made, before);
	return made;
}

struct extent_list *extents_with_cluster(const struct extent_list *list, unsigned int index,
					 const struct cluster *cluster, struct borders borders)
{
	struct extent extents[BLOCKS_PER_CLUSTER];

	return replace(list, index, index, extents, pack(cluster, index, borders, extents));
}

struct extent_list *extents_with_run(const struct extent_list *list, unsigned int first,
				     unsigned int last, const struct extent *run)
{
	return replace(list, first, last, run, run != NULL);
}

bool extents_are_layered(const struct extent_list *list)
{
	for (uint32_t i = 1; list && i < list->count; i++) {
		if (list->extents[i].first == list->extents[i - 1].first &&
		    list->extents[i].place != list->extents[i - 1].place)
			return true;
	}
	return false;
}

bool extents_are_valid(const struct extent_list *list, uint64_t places)
{
	unsigned int taken = 0; /* blocks of the present cluster */

	for (uint32_t i = 0; i < list->count; i++) {
		const struct extent *extent = &list->extents[i];
		unsigned int first = extent->first, last = extent_last(extent);

		if (i == 0 || first > extent_last(extent - 1))
			taken = 0;
		else if (first != extent[-1].first || first != extent_last(extent - 1) ||
			 first != last)
			return false;
		if (last < first || !extent->blocks || (extent->blocks & taken) || !extent->place ||
		    (uint64_t)extent->place + last - first >= places)
			return false;
		taken |= extent->blocks;
	}
	return list->count > 0;
}

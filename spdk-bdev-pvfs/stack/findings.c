/* SPDX-License-Identifier: BSD-3-Clause */
#include "findings.h"

#include "pool/disks.h"

/* The index of the first that is not before the place. */
static size_t find_place(const struct findings *findings, uint64_t place)
{
	size_t low = 0, high = findings->places.count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (findings->places.items[middle].place < place)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

void findings_add(void *context, uint64_t offset, enum finding_kind kind)
{
	struct findings *findings = context;
	struct finding fresh = { .place = offset / CLUSTER_BYTES };
	size_t at = find_place(findings, fresh.place), count = findings->places.count;

	if (at == count || findings->places.items[at].place != fresh.place) {
		ARRAY_APPEND(findings->places, fresh);
		memmove(findings->places.items + at + 1, findings->places.items + at,
			(count - at) * sizeof(fresh));
		findings->places.items[at] = fresh;
	}
	findings->places.items[at].blocks[kind] |= 1U << offset % CLUSTER_BYTES / BLOCK_BYTES;
}

static void visit_stream(const struct stream *stream, uint64_t first_place,
			 void (*visit)(void *, uint64_t, uint16_t), void *context)
{
	for (size_t i = 0; i < stream->chunks.count; i++) {
		unsigned int pages = stream->end.number % CHUNK_PAGES;
		struct chunk chunk = stream->chunks.items[i];
		bool has_end = chunk.places[0] == stream->end.chunk.places[0];

		for (int copy = 0; copy < CHUNK_COPIES; copy++)
			visit(context, first_place + chunk.places[copy],
			      has_end ? (1U << pages) - 1 : ALL_BLOCKS);
		fiber_pace();
	}
}

void stack_for_each_metadata(struct pool_stack *stack,
			     void (*visit)(void *context, uint64_t place, uint16_t blocks),
			     void *context)
{
	uint64_t first_place = stack_pool_offset(stack) / CLUSTER_BYTES;

	for (int i = 0; i < HEADER_COPIES; i++) {
		visit(context, header_places[i], 1);
		if (first_place)
			visit(context, first_place + header_places[i], 1);
	}
	visit_stream(&stack->pool->metadata.checkpoint, first_place, visit, context);
	visit_stream(&stack->pool->metadata.log, first_place, visit, context);
}

static void look_at_metadata(void *context, uint64_t place, uint16_t blocks)
{
	struct findings *findings = context;
	size_t at = find_place(findings, place);

	if (at == findings->places.count || findings->places.items[at].place != place)
		return;

	const uint16_t *found = findings->places.items[at].blocks;

	findings->has_metadata |= (found[FOUND_DIFFERING] | found[FOUND_UNREADABLE]) & blocks;
}

static struct affected *affected_entry(struct affected_list *list, const struct pool_disk *disk)
{
	char name[ORIGIN_MAX + 1];
	size_t at = list->count;

	disk_full_name(disk, name);
	while (at && strcmp(list->items[at - 1].name, name) != 0)
		at--;
	if (at)
		return &list->items[at - 1];
	if (list->count == MAX_AFFECTED) {
		list->has_more = true;
		return NULL;
	}
	list->items[list->count] = (struct affected){ .first_offset = UINT64_MAX };
	memcpy(list->items[list->count].name, name, sizeof(name));
	return &list->items[list->count++];
}

static void note_owner(struct affected_list *list, const struct pool_disk *disk,
		       const struct finding *finding, uint16_t blocks, uint64_t cluster)
{
	for (int kind = 0; kind < FINDING_KINDS; kind++) {
		unsigned int found = finding->blocks[kind] & blocks;
		struct affected *entry = found ? affected_entry(list, disk) : NULL;

		if (!entry)
			continue;

		uint64_t offset = cluster * CLUSTER_BYTES + __builtin_ctz(found) * BLOCK_BYTES;

		entry->blocks[kind] += (unsigned int)__builtin_popcount(found);
		entry->first_offset = offset < entry->first_offset ? offset : entry->first_offset;
	}
}

static void look_at_leaf(struct findings *findings, const struct pool_stack *stack,
			 const struct pool_disk *disk, const struct node *leaf, uint64_t index,
			 struct affected_list *affected)
{
	struct extent_walk walk = extents_walk(leaf->extents, 0, CLUSTERS_PER_LEAF - 1);

	while (extents_next(&walk)) {
		uint64_t first = stack_pool_offset(stack) / CLUSTER_BYTES + walk.places.first;

		for (size_t at = find_place(findings, first); at < findings->places.count; at++) {
			struct finding *finding = &findings->places.items[at];

			if (finding->place >= first + walk.places.count)
				break;
			finding->owned |= walk.extent->blocks;
			if (affected)
				note_owner(affected, disk, finding, walk.extent->blocks,
					   index * CLUSTERS_PER_LEAF + walk.cluster +
						   (finding->place - first));
		}
	}
}

static void look_at_maps(struct findings *findings, struct pool_stack *stack,
			 struct affected_list *affected)
{
	struct pool_disk *disk;

	POOL_FOR_EACH_DISK(disk, stack->pool) {
		const struct node *leaf;

		for (uint64_t index = 0; disk && (leaf = tree_next(&disk->map.tree, &index));
		     index++) {
			look_at_leaf(findings, stack, disk, leaf, index, affected);
			fiber_pace();
			disk = contents_find(contents_of(stack->pool), at);
		}
	}
}

void findings_keep_owned(struct findings *findings, struct pool_stack *stack,
			 struct affected_list *affected)
{
	size_t kept = 0;

	if (!findings->places.count)
		return;
	stack_for_each_metadata(stack, look_at_metadata, findings);
	look_at_maps(findings, stack, affected);
	for (size_t i = 0; i < findings->places.count; i++, fiber_pace()) {
		struct finding finding = findings->places.items[i];
		unsigned int any = 0;

		for (int kind = 0; kind < FINDING_KINDS; kind++)
			any |= finding.blocks[kind] &= finding.owned;
		finding.owned = 0;
		if (any)
			findings->places.items[kept++] = finding;
	}
	findings->places.count = kept;
}

uint64_t findings_count(const struct findings *findings, enum finding_kind kind)
{
	uint64_t count = 0;

	for (size_t i = 0; i < findings->places.count; i++)
		count += (unsigned int)__builtin_popcount(findings->places.items[i].blocks[kind]);
	return count;
}

void affected_describe(const struct affected_list *affected, char *text, size_t size)
{
	static const char more[] = " and more";
	size_t length = 0;

	*text = '\0';
	for (const struct affected *each = affected->items;
	     each < affected->items + affected->count; each++) {
		if (!each->blocks[FOUND_DIFFERING] && !each->blocks[FOUND_UNREADABLE])
			continue;
		if (length + strlen(", ") + strlen(each->name) + sizeof(more) > size) {
			memcpy(text + length, more, sizeof(more));
			return;
		}
		length += (size_t)snprintf(text + length, size - length, "%s%s", length ? ", " : "",
					   each->name);
	}
}

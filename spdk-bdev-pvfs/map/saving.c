/* SPDX-License-Identifier: BSD-3-Clause */
#include "saving.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A leaf's extents follow it. A branch's are a bit for each child that it has, and their numbers.
 */
struct saved_node {
	uint32_t first_leaf;
	uint32_t height : 4;
	uint32_t generation : 28;
};

struct loaded_node {
	struct node *node;
	uint64_t clusters, extents;
	uint32_t first_leaf;
};

static size_t save_children(const struct node *branch, uint8_t *bytes)
{
	uint64_t present = 0;
	size_t size = sizeof(present);

	for (unsigned int slot = 0; slot < BRANCH_CHILDREN; slot++) {
		const struct node *child = node_children(branch)[slot];

		if (child) {
			present |= UINT64_C(1) << slot;
			memcpy(bytes + size, &child->saved_as, sizeof(child->saved_as));
			size += sizeof(child->saved_as);
		}
	}
	memcpy(bytes, &present, sizeof(present));
	return size;
}

/* The first node under an unsaved one whose children are all saved. */
static struct node *next_to_save(const struct map_saver *saver, struct node *node,
				 uint64_t *first_leaf)
{
	for (unsigned int slot = 0; node->height && slot < BRANCH_CHILDREN;) {
		struct node *child = node_children(node)[slot];

		if (child && child->saved_in != saver->checkpoint) {
			*first_leaf += slot * leaves_under(child->height);
			node = child;
			slot = 0;
		} else {
			slot++;
		}
	}
	return node;
}

size_t map_save_node(struct map_saver *saver, const struct map *map, void *bytes, uint32_t *root)
{
	struct node *node = map->tree.root;
	uint64_t first_leaf = 0;

	if (!node || node->saved_in == saver->checkpoint) {
		*root = node ? node->saved_as : 0;
		return 0;
	}
	node = next_to_save(saver, node, &first_leaf);
	node->saved_in = saver->checkpoint;
	node->saved_as = ++saver->saved;

	struct saved_node saved = { (uint32_t)first_leaf, node->height, node->generation };
	uint8_t *rest = (uint8_t *)memcpy(bytes, &saved, sizeof(saved)) + sizeof(saved);

	if (node->height)
		return sizeof(saved) + save_children(node, rest);

	const struct extent_list *list = node->extents;

	memcpy(rest, list->extents, list->count * sizeof(struct extent));
	return sizeof(saved) + list->count * sizeof(struct extent);
}

static bool load_leaf(struct map_loader *loader, const uint8_t *bytes, size_t size,
		      struct loaded_node *loaded)
{
	if (size % sizeof(struct extent) || size / sizeof(struct extent) > MAX_EXTENTS)
		return false;

	struct extent_list *list = memory_resize(NULL, sizeof(*list) + size);

	list->count = (uint32_t)(size / sizeof(struct extent));
	memcpy(list->extents, bytes, size);
	if (!extents_are_valid(list, loader->forest->space.places)) {
		free(list);
		return false;
	}
	for (struct extent_walk walk = extents_walk(list, 0, CLUSTERS_PER_LEAF - 1);
	     extents_next(&walk);)
		loaded->clusters += walk.repeats_cluster ? 0 : walk.places.count;
	loaded->extents = list->count;
	loaded->node = node_new_leaf(loader->forest, list);
	return true;
}

static const struct loaded_node *numbered(const struct map_loader *loader, uint32_t number)
{
	return number > 0 && number <= loader->nodes.count ? &loader->nodes.items[number - 1] :
							     NULL;
}

/* A branch that is bad is made all the same, so that the loader's end frees it. */
static bool load_branch(struct map_loader *loader, unsigned int height, const uint8_t *bytes,
			size_t size, struct loaded_node *loaded)
{
	uint64_t present;
	uint32_t number;

	if (size <= sizeof(present))
		return false;
	memcpy(&present, bytes, sizeof(present));
	if (size != sizeof(present) + __builtin_popcountll(present) * sizeof(number))
		return false;

	loaded->node = node_new_branch(loader->forest, height);
	for (bytes += sizeof(present); present; present &= present - 1, bytes += sizeof(number)) {
		unsigned int slot = __builtin_ctzll(present);

		memcpy(&number, bytes, sizeof(number));

		const struct loaded_node *child = numbered(loader, number);

		if (!child || child->node->height != height - 1 ||
		    child->first_leaf != loaded->first_leaf + slot * leaves_under(height - 1))
			return false;
		child->node->references++;
		node_add_child(loader->forest, loaded->node, slot, child->node);
		loaded->clusters += child->clusters;
		loaded->extents += child->extents;
	}
	return true;
}

int map_load_node(struct map_loader *loader, const void *bytes, size_t size,
		  struct loaded_leaf *leaf)
{
	struct saved_node saved;

	if (size < sizeof(saved))
		return -EUCLEAN;
	memcpy(&saved, bytes, sizeof(saved));
	if (saved.height > MAX_HEIGHT || saved.first_leaf >= MAX_CLUSTERS / CLUSTERS_PER_LEAF)
		return -EUCLEAN;

	struct loaded_node loaded = { .first_leaf = saved.first_leaf };
	const uint8_t *rest = (const uint8_t *)bytes + sizeof(saved);
	bool is_good = saved.height ? load_branch(loader, saved.height, rest, size - sizeof(saved),
						  &loaded) :
				      load_leaf(loader, rest, size - sizeof(saved), &loaded);

	if (!loaded.node)
		return -EUCLEAN;
	loaded.node->generation = saved.generation;
	ARRAY_APPEND(loader->nodes, loaded);
	if (!is_good)
		return -EUCLEAN;
	if (saved.height)
		return 0;
	*leaf = (struct loaded_leaf){ saved.first_leaf, extents_are_layered(loaded.node->extents) };
	return 1;
}

bool map_load_root(struct map_loader *loader, struct map *map, uint32_t root)
{
	const struct loaded_node *loaded = numbered(loader, root);

	if (!loaded || !loaded->node->height || loaded->first_leaf)
		return root == 0;
	loaded->node->references++;
	map->tree.root = loaded->node;
	map->clusters = loaded->clusters;
	map->extents = loaded->extents;
	return true;
}

/* A node that was saved and then cleared away belongs to no map, and goes here. */
bool map_loader_end_step(struct map_loader *loader)
{
	if (!loader->nodes.count) {
		free(loader->nodes.items);
		*loader = (struct map_loader){ .forest = loader->forest };
		return false;
	}

	struct tree tree = { .root = loader->nodes.items[--loader->nodes.count].node };
	uint64_t leaf;

	while (tree.root)
		tree_release_step(loader->forest, &tree, &leaf);
	return true;
}

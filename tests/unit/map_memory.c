/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * map_memory GIB: writes volumes of that size in several ways, and prints as JSON the memory that
 * the maps and the counts of places take, in MiB for each TiB of the pool that is then in use.
 */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "map.h"

#define WRITERS 4

static struct forest forest;
static struct map maps[WRITERS];
static uint64_t clusters;

static void write_blocks(struct map *map, uint64_t offset, uint64_t length)
{
	uint64_t place = space_allocate(&forest.space, &map->cursor);

	space_give_back(&forest.space, (struct place_run){ place, 1 });
	map_assign(&forest, map, offset, length, place);
	while (forest_settle_step(&forest))
		continue;
}

/* Several volumes at once, so that their places would mingle. */
static void in_order(void)
{
	for (uint64_t i = 0; i < clusters; i++)
		write_blocks(&maps[i % WRITERS], i / WRITERS * CLUSTER_BYTES, CLUSTER_BYTES);
}

/* A block in each cluster, in an order in which no cluster follows its neighbour. */
static void scatter(uint64_t count)
{
	for (uint64_t i = 0; i < count; i++)
		write_blocks(maps, i * 40503 % count * CLUSTER_BYTES + i % 16 * BLOCK_BYTES,
			     BLOCK_BYTES);
}

static void scattered(void)
{
	scatter(clusters);
}

static void scattered_after_snapshot(void)
{
	for (uint64_t i = 0; i < clusters; i++)
		write_blocks(maps, i * CLUSTER_BYTES, CLUSTER_BYTES);
	map_snapshot(&maps[1], maps);
	scatter(clusters);
}

static double bytes_in_use(void)
{
	struct mallinfo2 heap = mallinfo2();

	return (double)(heap.uordblks + heap.hblkhd);
}

static double measure(void (*write)(void))
{
	uint64_t leaf;

	forest = (struct forest){ 0 };
	space_grow(&forest.space, 4 * clusters);
	space_hold(&forest.space, (struct place_run){ 0, 1 });

	double before = bytes_in_use();

	write();

	double bytes_per_place = (bytes_in_use() - before) / (double)forest.space.used;

	for (struct map *map = maps; map < maps + WRITERS; map++) {
		while (map->tree.root)
			tree_release_step(&forest, &map->tree, &leaf);
		*map = (struct map){ 0 };
	}
	forest_destroy(&forest);
	return bytes_per_place * (1 << 20) / CLUSTER_BYTES;
}

int main(int argc, char **argv)
{
	if (argc != 2)
		return 2;
	clusters = (strtoull(argv[1], NULL, 10) << 30) / CLUSTER_BYTES;
	printf("{\"in order\": %.1f, ", measure(in_order));
	printf("\"scattered\": %.1f, ", measure(scattered));
	printf("\"scattered after a snapshot\": %.1f}\n", measure(scattered_after_snapshot));
	return 0;
}

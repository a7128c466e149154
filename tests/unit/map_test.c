/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The map against a model that has a stamp for each sector, seeded. The "drive" keeps the stamps
 * too, so a place that is freed, shared or merged wrongly shows as wrong data.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "changes.h"
#include "compaction.h"
#include "saving.h"

#define SEEDS 12
#define STEPS 1500
#define DISKS 6
#define PLACES 3000

/* Windows onto a huge volume. Each lies across a border between leaves, and between branches. */
#define WINDOWS 3
#define WINDOW_BYTES (8 * CLUSTER_BYTES)
#define WINDOW_SECTORS (WINDOW_BYTES / SECTOR_BYTES)
static const uint64_t borders[WINDOWS] = { LEAF_BYTES, UINT64_C(1) << 30, UINT64_C(1) << 48 };

struct disk {
	bool exists, is_volume;
	struct map map;
	uint32_t stamps[WINDOWS][WINDOW_SECTORS];
};

struct change {
	size_t disk;
	uint64_t offset, length, place;
};

static struct world {
	struct forest forest;
	struct disk disks[DISKS];
	uint32_t drive[PLACES * CLUSTER_BYTES / SECTOR_BYTES];
	uint32_t stamp, checkpoints;
	unsigned short random[3];
	ARRAY_OF(struct change) log;
	unsigned int moves;
	uint32_t marked[WINDOWS][WINDOW_SECTORS]; /* the first disk's stamps at its latest border */
} world;

static uint64_t below(uint64_t limit)
{
	return (uint64_t)nrand48(world.random) % limit;
}

static uint64_t least(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static uint64_t window_start(int window)
{
	return borders[window] - WINDOW_BYTES / 2;
}

static void settle(struct forest *forest)
{
	while (forest_settle_step(forest))
		continue;
}

static void read_sectors(const struct map *map, uint64_t offset, uint64_t length, uint32_t *stamps)
{
	for (struct mapping part; length; offset += part.length, length -= part.length) {
		part = map_look_up(map, offset, length);
		assert_in_range(part.length, SECTOR_BYTES, length);
		for (uint64_t i = 0; i < part.length / SECTOR_BYTES; i++)
			*stamps++ = part.offset ? world.drive[part.offset / SECTOR_BYTES + i] : 0;
	}
}

static void verify(const struct disk *disk, const struct map *map)
{
	uint32_t found[WINDOW_SECTORS];

	for (int window = 0; window < WINDOWS; window++) {
		read_sectors(map, window_start(window), WINDOW_BYTES, found);
		assert_true(memcmp(found, disk->stamps[window], sizeof(found)) == 0);
	}
}

static void apply(struct forest *forest, struct map *map, struct change change)
{
	if (change.place)
		map_assign(forest, map, change.offset, change.length, change.place);
	else
		map_clear(forest, map, change.offset, change.length);
}

static void record(struct disk *disk, uint64_t offset, uint64_t length, uint64_t place)
{
	struct change change = { (size_t)(disk - world.disks), offset, length, place };

	ARRAY_APPEND(world.log, change);
	apply(&world.forest, &disk->map, change);
}

/* As the pool does it, within one cluster. */
static void write_cluster(struct disk *disk, uint64_t offset, uint64_t length, uint32_t stamp)
{
	uint64_t start = offset - offset % BLOCK_BYTES;
	uint64_t size = (offset + length - start + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
	struct mapping now = map_look_up(&disk->map, start, size);
	bool is_in_place = now.is_writable && now.length == size;
	uint64_t place = is_in_place ? now.offset / CLUSTER_BYTES :
				       map_own_place(&world.forest, &disk->map, start, size);
	uint32_t blocks[CLUSTER_BYTES / SECTOR_BYTES];

	if (!place) {
		place = space_allocate(&world.forest.space, &disk->map.cursor);
		assert_int_not_equal(place, 0);
		space_give_back(&world.forest.space, (struct place_run){ place, 1 });
	}
	read_sectors(&disk->map, start, size, blocks);
	for (uint64_t at = offset; at < offset + length; at += SECTOR_BYTES)
		blocks[(at - start) / SECTOR_BYTES] =
			stamp ? stamp + (uint32_t)(at / SECTOR_BYTES) : 0;
	memcpy(&world.drive[(place * CLUSTER_BYTES + start % CLUSTER_BYTES) / SECTOR_BYTES], blocks,
	       size / SECTOR_BYTES * sizeof(*blocks));
	if (!is_in_place)
		record(disk, start, size, place);
}

static uint64_t clear_some(struct disk *disk, uint64_t offset, uint64_t left)
{
	if (offset % BLOCK_BYTES == 0 && left >= BLOCK_BYTES) {
		left = least(left - left % BLOCK_BYTES, LEAF_BYTES - offset % LEAF_BYTES);
		record(disk, offset, left, 0);
		return left;
	}
	left = least(left, BLOCK_BYTES - offset % BLOCK_BYTES);
	if (map_may_clear_part(&disk->map, offset))
		record(disk, offset, left, 0);
	else
		write_cluster(disk, offset, left, 0);
	return left;
}

static void write_or_clear(struct disk *disk)
{
	static const uint64_t units[] = { SECTOR_BYTES, BLOCK_BYTES, BLOCK_BYTES, CLUSTER_BYTES };
	int window = (int)below(WINDOWS);
	uint64_t unit = units[below(4)], first = below(WINDOW_BYTES / unit) * unit;
	uint64_t end = least(first + unit * (1 + below(below(4) ? 3 : 40)), WINDOW_BYTES);
	uint64_t base = window_start(window), used = world.forest.space.used;
	uint32_t stamp = below(4) ? world.stamp += 100003 : 0;

	for (uint64_t at = first; at < end; at += SECTOR_BYTES)
		disk->stamps[window][at / SECTOR_BYTES] =
			stamp ? stamp + (uint32_t)((base + at) / SECTOR_BYTES) : 0;
	for (uint64_t at = first, part; at < end; at += part) {
		part = least(end - at, CLUSTER_BYTES - at % CLUSTER_BYTES);
		if (stamp)
			write_cluster(disk, base + at, part, stamp);
		else
			part = clear_some(disk, base + at, end - at);
	}
	if (!stamp)
		assert_true(world.forest.space.used <= used);
}

static void release(struct forest *forest, struct map *map)
{
	for (uint64_t leaf; map->tree.root;)
		tree_release_step(forest, &map->tree, &leaf);
}

#define FOR_EACH_DISK(disk)                                                                        \
	for (struct disk * (disk) = world.disks; (disk) < world.disks + DISKS; (disk)++)           \
		if ((disk)->exists)

static bool compact_leaf(uint64_t leaf)
{
	struct survey survey = { .leaf = leaf };
	struct move moves[CLUSTERS_PER_LEAF] = { 0 };
	unsigned int before = world.moves;

	settle(&world.forest);
	FOR_EACH_DISK(disk)
		survey_add(&survey, &world.forest, &disk->map, disk->is_volume);
	assert_int_equal(survey_find_fault(&survey, &world.forest), 0);
	for (size_t pair = 0; pair < survey.pairs.count; pair++)
		survey_plan(&survey, pair, moves);
	survey_destroy(&survey);

	for (const struct move *move = moves; move < moves + CLUSTERS_PER_LEAF; move++) {
		for (uint64_t at = 0; move->from && at < CLUSTER_BYTES; at += SECTOR_BYTES) {
			if (move->blocks >> at / BLOCK_BYTES & 1)
				world.drive[(move->to * CLUSTER_BYTES + at) / SECTOR_BYTES] =
					world.drive[(move->from * CLUSTER_BYTES + at) /
						    SECTOR_BYTES];
		}
		world.moves += move->from != 0;
		FOR_EACH_DISK(disk)
			if (move->from)
				map_apply_move(&world.forest, &disk->map, leaf, move,
					       world.disks->map.borders);
	}
	FOR_EACH_DISK(disk)
		map_stop_watching(&disk->map, leaf);
	return world.moves > before;
}

static void compact(void)
{
	for (int window = 0; window < WINDOWS; window++) {
		while (compact_leaf(borders[window] / LEAF_BYTES - 1) ||
		       compact_leaf(borders[window] / LEAF_BYTES))
			continue;
	}
}

static void recount(void)
{
	settle(&world.forest);
	FOR_EACH_DISK(disk) {
		uint64_t promised = disk->map.owned;

		map_begin_recount(&disk->map);
		while (map_recount_step(&world.forest, &disk->map))
			continue;
		/* A thick volume's reservation rests on this. */
		assert_true(promised <= disk->map.owned);
		if (!disk->is_volume)
			disk->map.owned = 0;
	}
}

static void change_any_volume(void)
{
	struct disk *disk = &world.disks[below(DISKS)];

	if (disk->exists && disk->is_volume)
		write_or_clear(disk);
}

/* Volumes change while it is saved. With those changes made again, the copy must be the same. */
static void checkpoint(void)
{
	static uint8_t bytes[MAX_SAVED_NODE_BYTES];
	struct map_saver saver = { .checkpoint = ++world.checkpoints };
	struct forest forest = { 0 };
	struct map_loader loader = { .forest = &forest };
	struct map copies[DISKS] = { 0 };
	struct loaded_leaf leaf;
	uint32_t root;

	space_grow(&forest.space, PLACES);
	world.log.count = 0;
	FOR_EACH_DISK(disk) {
		for (size_t size; (size = map_save_node(&saver, &disk->map, bytes, &root));) {
			assert_in_range(map_load_node(&loader, bytes, size, &leaf), 0, 1);
			change_any_volume();
			if (below(4) == 0)
				settle(&world.forest);
		}
		assert_true(map_load_root(&loader, &copies[disk - world.disks], root));
		copies[disk - world.disks].generation = disk->map.generation;
	}
	while (map_loader_end_step(&loader))
		continue;
	for (size_t i = 0; i < world.log.count; i++)
		apply(&forest, &copies[world.log.items[i].disk], world.log.items[i]);

	settle(&forest);
	settle(&world.forest);
	assert_int_equal(forest.space.used + 1, world.forest.space.used);
	FOR_EACH_DISK(disk) {
		struct map *copy = &copies[disk - world.disks];

		verify(disk, copy);
		assert_int_equal(copy->clusters, disk->map.clusters);
		release(&forest, copy);
	}
	assert_int_equal(forest.saved_bytes, 0);
	forest_destroy(&forest);
}

static void delete(struct disk *disk)
{
	release(&world.forest, &disk->map);
	memset(disk, 0, sizeof(*disk));
}

/* The first disk is a volume that stays. */
static void manage(void)
{
	struct disk *from = &world.disks[below(DISKS)], *to = &world.disks[1 + below(DISKS - 1)];

	if (to->exists) {
		delete (to);
	} else if (from->exists) {
		to->exists = true;
		to->is_volume = !from->is_volume;
		memcpy(to->stamps, from->stamps, sizeof(to->stamps));
		if (from->is_volume)
			map_snapshot(&to->map, &from->map);
		else
			map_clone(&to->map, &from->map);
	}
}

static bool has_no_zeros(const uint32_t *stamps)
{
	for (int i = 0; i < SECTORS_PER_BLOCK; i++) {
		if (!stamps[i])
			return false;
	}
	return true;
}

/* A whole block is called changed if, and only if, it differs from the mark. */
static void compare_with_mark(const struct disk *disk, int window, uint64_t at)
{
	uint64_t offset = window_start(window) + at, leaf = offset / LEAF_BYTES,
		 block = offset % LEAF_BYTES / BLOCK_BYTES;
	struct mapping now = map_look_up(&disk->map, offset, BLOCK_BYTES);
	bool differs = memcmp(&disk->stamps[window][at / SECTOR_BYTES],
			      &world.marked[window][at / SECTOR_BYTES],
			      SECTORS_PER_BLOCK * sizeof(uint32_t)) != 0;
	struct block_set changed;

	if (!now.offset || now.length < BLOCK_BYTES)
		return;
	map_blocks_from(&disk->map, leaf, disk->map.borders.latest, &changed);

	bool is_called_changed =
		changed.clusters[block / BLOCKS_PER_CLUSTER] >> block % BLOCKS_PER_CLUSTER & 1;

	assert_true(is_called_changed || !differs);
	assert_true(!differs ||
		    tree_find(&disk->map.tree, leaf)->generation >= disk->map.borders.latest);
	/* Zeros may have been written over zeros. */
	if (!differs && has_no_zeros(&disk->stamps[window][at / SECTOR_BYTES]))
		assert_false(is_called_changed);
}

/* As a backup does: with a snapshot that is then deleted. */
static void mark(void)
{
	struct disk *disk = world.disks;
	struct map snapshot = { 0 };

	for (int window = 0; window < WINDOWS && disk->map.borders.latest; window++) {
		for (uint64_t at = 0; at < WINDOW_BYTES; at += BLOCK_BYTES)
			compare_with_mark(disk, window, at);
	}
	map_snapshot(&snapshot, &disk->map);
	disk->map.borders = (struct borders){ disk->map.generation, disk->map.borders.latest };
	memcpy(world.marked, disk->stamps, sizeof(world.marked));
	release(&world.forest, &snapshot);
}

static void step(void)
{
	uint64_t choice = below(100);

	if (choice < 78)
		change_any_volume();
	else if (choice < 80)
		mark();
	else if (choice < 90)
		manage();
	else if (choice < 94)
		settle(&world.forest);
	else if (choice < 97)
		recount();
	else if (choice < 99)
		compact();
	else
		checkpoint();
}

static void run_seed(unsigned short seed)
{
	struct disk *first = world.disks;

	memset(&world, 0, sizeof(world));
	memset(world.drive, 0xa5, sizeof(world.drive));
	world.random[0] = world.random[2] = seed;
	space_grow(&world.forest.space, PLACES);
	space_hold(&world.forest.space, (struct place_run){ 0, 1 });
	first->exists = first->is_volume = true;

	for (int i = 0; i < STEPS; i++) {
		step();
		FOR_EACH_DISK(disk)
			verify(disk, &disk->map);
	}
	assert_true(world.moves > 0 && world.checkpoints > 0);

	/* Alone, a volume needs one place for each cluster, whatever it has been through. */
	for (int i = 1; i < DISKS; i++)
		delete (&world.disks[i]);
	compact();
	recount();
	verify(first, &first->map);
	assert_int_equal(world.forest.space.used, 1 + first->map.clusters);
	assert_int_equal(first->map.owned, first->map.clusters);

	delete (first);
	assert_int_equal(world.forest.space.used, 1);
	assert_int_equal(world.forest.saved_bytes, 0);
	forest_destroy(&world.forest);
	free(world.log.items);
}

static void test_against_the_model(void **state)
{
	for (unsigned short seed = 1; seed <= SEEDS; seed++)
		run_seed(seed);
}

/* Whatever its bytes, a node is refused or is one that can be used and freed. */
static void test_damaged_nodes(void **state)
{
	static uint8_t nodes[2][MAX_SAVED_NODE_BYTES], bytes[MAX_SAVED_NODE_BYTES];
	struct forest forest = { 0 };
	struct map_saver saver = { .checkpoint = 1 };
	struct map map = { 0 };
	struct loaded_leaf leaf;
	size_t sizes[2];
	uint32_t root;
	int refused = 0;

	space_grow(&forest.space, PLACES);
	map_assign(&forest, &map, 0, 4 * CLUSTER_BYTES, 10);
	map_assign(&forest, &map, CLUSTER_BYTES, BLOCK_BYTES, 20);
	map_clear(&forest, &map, 2 * CLUSTER_BYTES, SECTOR_BYTES);
	for (int i = 0; i < 2; i++)
		sizes[i] = map_save_node(&saver, &map, nodes[i], &root);
	release(&forest, &map);

	for (int round = 0; round < 5000; round++) {
		struct map_loader loader = { .forest = &forest };
		bool is_whole = true;

		for (int i = 0; i < 2 && is_whole; i++) {
			memcpy(bytes, nodes[i], sizes[i]);
			bytes[below(sizes[i])] ^= (uint8_t)(below(2) << below(8));
			is_whole = map_load_node(&loader, bytes, sizes[i], &leaf) >= 0;
		}
		map = (struct map){ 0 };
		refused += !is_whole || !map_load_root(&loader, &map, 2);
		while (map_loader_end_step(&loader))
			continue;
		map_assign(&forest, &map, below(64) * BLOCK_BYTES, BLOCK_BYTES, 30);
		release(&forest, &map);
		settle(&forest);
		assert_int_equal(forest.space.used, 0);
	}
	assert_true(refused > 1000);
	forest_destroy(&forest);
}

/* It ends in the middle of a zone and of a group of zones, and then grows. */
static void test_every_place_is_given_once(void **state)
{
	const uint64_t sizes[] = { 300, (UINT64_C(1) << 20) + 777 };
	struct place_run runs[ZONE_PLACES / 2];
	struct space space = { 0 };
	uint64_t cursors[3] = { 0 }, place;

	space_grow(&space, 1);
	space_hold(&space, (struct place_run){ 0, 1 });
	for (int i = 0; i < 2; i++) {
		space_grow(&space, sizes[i]);
		while ((place = below(5000) ? space_allocate(&space, &cursors[below(3)]) :
					      space_allocate_at_end(&space, below(2))))
			assert_true(place < sizes[i] && space_references(&space, place) == 1);
		assert_int_equal(space.used, sizes[i]);
	}

	space_release(&space, (struct place_run){ 1000, 5 });
	assert_int_equal(space_take_untrimmed(&space, runs), 1);
	assert_true(runs[0].first == 1000 && runs[0].count == 5);
	assert_int_equal(space_allocate(&space, cursors), 0);
	space_give_back(&space, runs[0]);
	assert_int_equal(space_take_untrimmed(&space, runs), 0);
	assert_int_equal(space_allocate_at_end(&space, true), 1004);
	space_destroy(&space);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_against_the_model),
		cmocka_unit_test(test_damaged_nodes),
		cmocka_unit_test(test_every_place_is_given_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

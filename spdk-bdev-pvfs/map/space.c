/* SPDX-License-Identifier: BSD-3-Clause */
#include "space.h"

#include <stdlib.h>
#include <string.h>

#include "memory.h"

#define GROUP_ZONES 4096
#define GROUP_PLACES ((uint64_t)GROUP_ZONES * ZONE_PLACES)
#define PLACES_PER_TRIM_BIT (ZONE_PLACES / 32)
#define NO_ZONE UINT64_MAX

struct zone {
	uint16_t *counts; /* or NULL, if each is `uniform` */
	uint16_t uniform;
	uint16_t used;
	uint32_t untrimmed; /* a bit for each few places, of which one has been freed */
};

enum zone_state { ZONE_IN_USE, ZONE_FULL, ZONE_UNTRIMMED, ZONE_STATES };

/* Searches skip 64 GiB at a time by `totals`, and 1 GiB by `bits`. */
struct zone_group {
	uint32_t totals[ZONE_STATES];
	uint64_t bits[ZONE_STATES][GROUP_ZONES / 64];
	struct zone zones[GROUP_ZONES];
};

static uint64_t zone_count(const struct space *space)
{
	return (space->places + ZONE_PLACES - 1) / ZONE_PLACES;
}

static uint64_t group_count(const struct space *space)
{
	return (space->places + GROUP_PLACES - 1) / GROUP_PLACES;
}

/* Only the last zone may have fewer than ZONE_PLACES. */
static unsigned int zone_size(const struct space *space, uint64_t index)
{
	uint64_t left = space->places - index * ZONE_PLACES;

	return left < ZONE_PLACES ? (unsigned int)left : ZONE_PLACES;
}

static const struct zone *zone_to_read(const struct space *space, uint64_t index)
{
	static const struct zone empty;
	const struct zone_group *group = space->groups[index / GROUP_ZONES];

	return group ? &group->zones[index % GROUP_ZONES] : &empty;
}

static struct zone *zone_to_change(struct space *space, uint64_t index)
{
	struct zone_group **group = &space->groups[index / GROUP_ZONES];

	if (!*group)
		*group = memory_allocate(sizeof(**group));
	return &(*group)->zones[index % GROUP_ZONES];
}

static unsigned int count_in(const struct zone *zone, unsigned int within)
{
	return zone->counts ? zone->counts[within] : zone->uniform;
}

static void update_states(struct space *space, uint64_t index)
{
	const struct zone *zone = zone_to_change(space, index);
	struct zone_group *group = space->groups[index / GROUP_ZONES];
	const bool states[ZONE_STATES] = {
		[ZONE_IN_USE] = zone->used > 0,
		[ZONE_FULL] = zone->used == zone_size(space, index),
		[ZONE_UNTRIMMED] = zone->untrimmed != 0,
	};
	uint64_t bit = UINT64_C(1) << index % 64;

	for (int state = 0; state < ZONE_STATES; state++) {
		uint64_t *word = &group->bits[state][index % GROUP_ZONES / 64];

		group->totals[state] += states[state] - ((*word & bit) != 0);
		*word = states[state] ? *word | bit : *word & ~bit;
	}
}

void space_grow(struct space *space, uint64_t places)
{
	uint64_t old_zones = zone_count(space);

	if (!space->groups)
		space->groups = (struct zone_group **)memory_allocate(MAX_CLUSTERS / GROUP_PLACES *
								      sizeof(struct zone_group *));
	space->places = places;
	if (old_zones)
		update_states(space, old_zones - 1);
}

void space_destroy(struct space *space)
{
	for (uint64_t i = 0; i < group_count(space); i++) {
		for (int zone = 0; space->groups[i] && zone < GROUP_ZONES; zone++)
			free(space->groups[i]->zones[zone].counts);
		free(space->groups[i]);
	}
	free((void *)space->groups);
	*space = (struct space){ 0 };
}

unsigned int space_references(const struct space *space, uint64_t place)
{
	return count_in(zone_to_read(space, place / ZONE_PLACES), place % ZONE_PLACES);
}

uint64_t space_skip_free(const struct space *space, uint64_t place)
{
	for (int step = 0; step < GROUP_ZONES && place < space->places; step++) {
		const struct zone *zone = zone_to_read(space, place / ZONE_PLACES);

		if (count_in(zone, place % ZONE_PLACES))
			break;
		if (!space->groups[place / GROUP_PLACES])
			place += GROUP_PLACES - place % GROUP_PLACES;
		else
			place += zone->used ? 1 : ZONE_PLACES - place % ZONE_PLACES;
	}
	return place < space->places ? place : space->places;
}

/* Takes from the start of `run` the part that lies in one zone. */
static struct place_run take_part(struct place_run *run)
{
	uint32_t room = ZONE_PLACES - run->first % ZONE_PLACES;
	struct place_run part = { run->first, run->count < room ? run->count : room };

	run->first += part.count;
	run->count -= part.count;
	return part;
}

uint32_t space_count_unshared(const struct space *space, struct place_run run)
{
	uint32_t unshared = 0;

	while (run.count) {
		struct place_run part = take_part(&run);
		const struct zone *zone = zone_to_read(space, part.first / ZONE_PLACES);

		for (uint32_t i = 0; zone->counts && i < part.count; i++)
			unshared += zone->counts[part.first % ZONE_PLACES + i] == 1;
		if (!zone->counts && zone->uniform == 1)
			unshared += part.count;
	}
	return unshared;
}

/* Each of these two returns whether a place became free. */
static bool add_to_all(struct zone *zone, int change)
{
	zone->uniform += change;
	zone->used = zone->uniform ? ZONE_PLACES : 0;
	return zone->uniform == 0;
}

static bool add_to_some(struct zone *zone, unsigned int first, unsigned int count, int change)
{
	uint16_t before = zone->used;

	if (!zone->counts) {
		zone->counts = memory_resize(NULL, ZONE_PLACES * sizeof(*zone->counts));
		for (int i = 0; i < ZONE_PLACES; i++)
			zone->counts[i] = zone->uniform;
	}

	uint16_t *counts = zone->counts;

	for (unsigned int i = first; i < first + count; i++) {
		zone->used += (counts[i] + change != 0) - (counts[i] != 0);
		counts[i] += change;
	}
	if (memcmp(counts, counts + 1, (ZONE_PLACES - 1) * sizeof(*counts)) == 0) {
		zone->uniform = counts[0];
		zone->counts = NULL;
		free(counts);
	}
	return zone->used < before;
}

static void add(struct space *space, struct place_run run, int change, bool wants_trim)
{
	while (run.count) {
		struct place_run part = take_part(&run);
		uint64_t index = part.first / ZONE_PLACES;
		unsigned int first = part.first % ZONE_PLACES, last = first + part.count - 1;
		struct zone *zone = zone_to_change(space, index);
		uint16_t before = zone->used;
		bool freed = !zone->counts && part.count == ZONE_PLACES ?
				     add_to_all(zone, change) :
				     add_to_some(zone, first, part.count, change);

		if (freed && wants_trim) {
			zone->untrimmed |= (uint32_t)((UINT64_C(2) << last / PLACES_PER_TRIM_BIT) -
						      (UINT64_C(1) << first / PLACES_PER_TRIM_BIT));
			space->has_untrimmed = true;
		}
		if (zone->used != before) {
			space->used = space->used - before + zone->used;
			update_states(space, index);
		}
	}
}

void space_hold(struct space *space, struct place_run run)
{
	add(space, run, 1, false);
}

void space_release(struct space *space, struct place_run run)
{
	add(space, run, -1, true);
}

void space_give_back(struct space *space, struct place_run run)
{
	add(space, run, -1, false);
}

/* The first zone, from one end, that is or is not in that state. */
static uint64_t find_zone(const struct space *space, enum zone_state state, bool wanted,
			  bool from_top)
{
	uint64_t groups = group_count(space), zones = zone_count(space);

	for (uint64_t g = 0; g < groups; g++) {
		uint64_t base = (from_top ? groups - 1 - g : g) * GROUP_ZONES;
		const struct zone_group *group = space->groups[base / GROUP_ZONES];

		if ((group ? group->totals[state] : 0) == (wanted ? 0 : GROUP_ZONES))
			continue;
		for (uint64_t w = 0; w < GROUP_ZONES; w += 64) {
			uint64_t first = base + (from_top ? GROUP_ZONES - 64 - w : w);
			uint64_t word = group ? group->bits[state][first % GROUP_ZONES / 64] : 0;

			word = wanted ? word : ~word;
			if (first + 64 > zones)
				word &= first < zones ? (UINT64_C(1) << (zones - first)) - 1 : 0;
			if (word)
				return first + (from_top ? 63 - __builtin_clzll(word) :
							   __builtin_ctzll(word));
		}
	}
	return NO_ZONE;
}

/* Holds the first free place from `place` on, in steps of 1 or -1 within its zone. */
static uint64_t allocate_in_zone(struct space *space, uint64_t place, int step)
{
	uint64_t index = place / ZONE_PLACES;
	const struct zone *zone = zone_to_read(space, index);

	for (; place / ZONE_PLACES == index && place < space->places; place += step) {
		if (count_in(zone, place % ZONE_PLACES) == 0) {
			space_hold(space, (struct place_run){ place, 1 });
			return place;
		}
	}
	return 0;
}

uint64_t space_allocate_at_end(struct space *space, bool highest)
{
	uint64_t index = find_zone(space, ZONE_FULL, false, highest);

	if (index == NO_ZONE)
		return 0;
	return allocate_in_zone(space,
				index * ZONE_PLACES + (highest ? zone_size(space, index) - 1 : 0),
				highest ? -1 : 1);
}

uint64_t space_allocate(struct space *space, uint64_t *cursor)
{
	uint64_t place = *cursor ? allocate_in_zone(space, *cursor, 1) : 0;

	if (!place) {
		uint64_t empty = find_zone(space, ZONE_IN_USE, false, false);

		place = empty == NO_ZONE ? space_allocate_at_end(space, false) :
					   allocate_in_zone(space, empty * ZONE_PLACES, 1);
	}
	*cursor = place;
	return place;
}

unsigned int space_take_untrimmed(struct space *space, struct place_run runs[ZONE_PLACES / 2])
{
	uint64_t index = find_zone(space, ZONE_UNTRIMMED, true, false);
	unsigned int count = 0;

	if (index == NO_ZONE) {
		space->has_untrimmed = false;
		return 0;
	}

	struct zone *zone = zone_to_change(space, index);

	for (unsigned int i = 0; i < zone_size(space, index); i++) {
		uint64_t place = index * ZONE_PLACES + i;

		if (count_in(zone, i) || !(zone->untrimmed >> i / PLACES_PER_TRIM_BIT & 1))
			continue;
		if (count && runs[count - 1].first + runs[count - 1].count == place)
			runs[count - 1].count++;
		else
			runs[count++] = (struct place_run){ place, 1 };
	}
	zone->untrimmed = 0;
	update_states(space, index);
	for (unsigned int i = 0; i < count; i++)
		space_hold(space, runs[i]);
	return count;
}

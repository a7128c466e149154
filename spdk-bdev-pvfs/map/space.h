/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A pool's places: how many references each has, and which are free. For one thread.
 *
 * Places are counted in *zones* of 256. A zone whose places all have the same count keeps only that
 * number, so data that was written in order costs next to nothing here.
 */
#pragma once

#include <stdbool.h>

#include "geometry.h"

#define ZONE_PLACES 256

struct space {
	uint64_t places;
	uint64_t used; /* places with a reference */
	struct zone_group **groups;
	bool has_untrimmed;
};

/* Zeros make a space without places. It only grows, up to MAX_CLUSTERS. */
void space_grow(struct space *space, uint64_t places);
void space_destroy(struct space *space);

unsigned int space_references(const struct space *space, uint64_t place);
/* Skips free places. It may stop at one, to keep the call short, and goes no further than the end.
 */
uint64_t space_skip_free(const struct space *space, uint64_t place);
/* How many of these places have exactly one reference. */
uint32_t space_count_unshared(const struct space *space, struct place_run run);

void space_hold(struct space *space, struct place_run run);
/* Places that become free are remembered for trimming, unless they are only given back. */
void space_release(struct space *space, struct place_run run);
void space_give_back(struct space *space, struct place_run run);

/*
 * Holds a free place and returns it, or 0 if there is none. Each writer has a `cursor`, 0 at first,
 * and fills a zone of its own while empty ones last. So what it writes in order stays in order.
 */
uint64_t space_allocate(struct space *space, uint64_t *cursor);
/* The same for the lowest or the highest free place. */
uint64_t space_allocate_at_end(struct space *space, bool highest);

/* Holds one zone's freed places for the caller to trim, and returns the number of runs. */
unsigned int space_take_untrimmed(struct space *space, struct place_run runs[ZONE_PLACES / 2]);

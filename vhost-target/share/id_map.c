/* SPDX-License-Identifier: BSD-3-Clause */
#include "id_map.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Reads numbers that each follow a separator. Returns what is left, or NULL. */
static const char *take_numbers(const char *text, char separator, uint32_t *numbers, int count)
{
	for (int i = 0; i < count; i++) {
		char *end;

		if (!separator || *text != separator || !isdigit((unsigned char)text[1]))
			return NULL;

		unsigned long long number = strtoull(text + 1, &end, 10);

		if (number > UINT32_MAX)
			return NULL;
		numbers[i] = (uint32_t)number;
		text = end;
	}
	return text;
}

static const char *add(struct id_ranges *list, struct id_range new)
{
	uint64_t end = (uint64_t)new.from + new.count;

	/* The highest number means "no change" to chown. */
	if (end > UINT32_MAX ||
	    (uint64_t)new.to + (new.how == ID_SHIFT ? new.count : 1) > UINT32_MAX)
		return "the range goes past 4294967294";
	/* Incus forbids the gaps between its ranges, even where there is none. */
	if (!new.count)
		return NULL;
	for (const struct id_range *old = list->ranges; old < list->ranges + list->count; old++) {
		if (old->from < end && new.from < old->from + old->count)
			return "the range overlaps another";
	}
	if (list->count == MAX_ID_RANGES)
		return "there are more than 64 ranges";
	list->ranges[list->count++] = new;
	return NULL;
}

const char *id_map_add_translation(struct id_map *map, const char *text)
{
	static const struct {
		const char *name;
		bool to_host, to_guest;
		int how;
	} types[] = {
		{ "guest", true, false, ID_SHIFT },
		{ "host", false, true, ID_SHIFT },
		{ "squash-guest", true, false, ID_SQUASH },
		{ "squash-host", false, true, ID_SQUASH },
		{ "forbid-guest", true, false, ID_FORBID },
		{ "map", true, true, ID_SHIFT },
	};
	size_t length = strcspn(text, ":");

	for (size_t i = 0; i < sizeof(types) / sizeof(*types); i++) {
		bool forbids = types[i].how == ID_FORBID;
		uint32_t n[3];
		const char *rest = take_numbers(text + length, ':', n, forbids ? 2 : 3);

		if (strlen(types[i].name) != length ||
		    strncasecmp(text, types[i].name, length) != 0 || !rest || *rest)
			continue;

		struct id_range range = { n[0], forbids ? 0 : n[1], n[forbids ? 1 : 2],
					  types[i].how };
		const char *why = add(types[i].to_host ? &map->to_host : &map->to_guest, range);

		if (why || !types[i].to_host || !types[i].to_guest)
			return why;
		return add(&map->to_guest, (struct id_range){ n[1], n[0], n[2], ID_SHIFT });
	}
	return "it is TYPE:FROM:TO:COUNT, with guest, host, squash-guest, squash-host or map; or "
	       "forbid-guest:FROM:COUNT";
}

const char *id_map_add_namespace(struct id_map *map, const char *text)
{
	uint32_t n[3];
	const char *rest = take_numbers(text, *text, n, 3);

	if (!rest || rest[0] != *text || rest[1])
		return "it is :GUEST:HOST:COUNT:";
	if (!n[2])
		return "the range is empty";
	return add(&map->in_namespace, (struct id_range){ n[0], n[1], n[2], ID_SHIFT });
}

static bool translate(const struct id_ranges *list, uint32_t id, uint32_t *out)
{
	for (const struct id_range *range = list->ranges; range < list->ranges + list->count;
	     range++) {
		if (id - range->from < range->count) {
			*out = range->to + (range->how == ID_SHIFT ? id - range->from : 0);
			return range->how != ID_FORBID;
		}
	}
	*out = id;
	return true;
}

bool id_to_host(const struct id_map *map, uint32_t guests, uint32_t *hosts)
{
	return translate(&map->to_host, guests, hosts);
}

uint32_t id_to_guest(const struct id_map *map, uint32_t hosts)
{
	uint32_t guests;

	translate(&map->to_guest, hosts, &guests);
	return guests;
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "table.h"

#include <stdbool.h>
#include <stdlib.h>

static bool add_slot(struct table *table)
{
	if (table->used == table->room) {
		uint32_t room = table->room ? 2 * table->room : 256;
		struct table_slot *slots = reallocarray(table->slots, room, sizeof(*slots));

		if (!slots)
			return false;
		table->slots = slots;
		table->room = room;
	}
	table->slots[table->used++] = (struct table_slot){ 0 };
	table->first_free = table->used;
	return true;
}

uint64_t table_add(struct table *table, void *item)
{
	if (table->count == table->most || (!table->first_free && !add_slot(table)))
		return 0;

	uint32_t place = table->first_free;
	struct table_slot *slot = &table->slots[place - 1];

	table->first_free = slot->next_free;
	table->count++;
	slot->item = item;
	return (uint64_t)slot->generation << 32 | place;
}

void *table_find(const struct table *table, uint64_t id)
{
	uint32_t index = (uint32_t)id - 1;

	if (index >= table->used || table->slots[index].generation != id >> 32)
		return NULL;
	return table->slots[index].item;
}

void table_remove(struct table *table, uint64_t id)
{
	struct table_slot *slot = &table->slots[(uint32_t)id - 1];

	*slot = (struct table_slot){ NULL, slot->generation + 1, table->first_free };
	table->first_free = (uint32_t)id;
	table->count--;
}

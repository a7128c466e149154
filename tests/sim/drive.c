/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A command passes a limit on commands, if there is one. Then each 128 KiB of it takes the unit
 * that is free first, and crosses the one bus: a read after its unit, and a write before.
 */
#include "drive.h"

#include <stdlib.h>
#include <string.h>

#define PART_BYTES (UINT64_C(128) << 10)
#define MAX_UNITS 256
#define SIGMA 0.25

static const struct model {
	const char *name;
	unsigned int units;
	uint64_t read_ns, write_ns, bytes_per_us, command_ns;
	uint64_t pause_every_bytes, pause_ns; /* all units stop, after so much is written */
	uint64_t halt_every_ns, halt_ns;      /* nothing ends for so long, whatever the load */
} models[] = {
	{ "nvme", 32, 80 * US, 80 * US, 3000, 0, 0, 0, 0, 0 },
	{ "halting", 32, 80 * US, 80 * US, 3000, 0, 0, 0, 5 * MS, 1 * MS },
	{ "gc", 8, 100 * US, 1500 * US, 1500, 0, 32 << 20, 8 * MS, 0, 0 },
	{ "cloud", MAX_UNITS, 600 * US, 900 * US, 250, 125 * US, 0, 0, 0, 0 },
}, *model;

struct part {
	struct event event;
	struct command *command;
	uint64_t length;
};

static uint64_t unit_free_ns[MAX_UNITS], bus_free_ns, gate_free_ns, written;

bool drive_choose(const char *name)
{
	for (size_t i = 0; i < sizeof(models) / sizeof(*models); i++) {
		if (strcmp(name, models[i].name) == 0)
			model = &models[i];
	}
	return model;
}

static uint64_t occupy(uint64_t *free_ns, uint64_t duration_ns)
{
	*free_ns = (*free_ns > now_ns ? *free_ns : now_ns) + duration_ns;
	if (model->halt_ns && *free_ns % model->halt_every_ns < model->halt_ns)
		*free_ns += model->halt_ns - *free_ns % model->halt_every_ns;
	return *free_ns;
}

static uint64_t use_bus(const struct part *part)
{
	return occupy(&bus_free_ns, part->length * US / model->bytes_per_us);
}

static uint64_t use_unit(uint64_t median_ns)
{
	uint64_t *first = unit_free_ns;

	for (unsigned int i = 1; i < model->units; i++)
		first = unit_free_ns[i] < *first ? &unit_free_ns[i] : first;
	return occupy(first, random_spread(median_ns, SIGMA));
}

static void part_done(struct event *event)
{
	struct command *command = ((struct part *)event)->command;

	free(event);
	if (--command->parts == 0)
		command->done(command);
}

static void was_read(struct event *event)
{
	event_at(event, use_bus((struct part *)event), part_done);
}

static void was_received(struct event *event)
{
	written += ((struct part *)event)->length;
	if (model->pause_ns && written >= model->pause_every_bytes) {
		written = 0;
		for (unsigned int i = 0; i < model->units; i++)
			occupy(&unit_free_ns[i], model->pause_ns);
	}
	event_at(event, use_unit(model->write_ns), part_done);
}

static void start(struct event *event)
{
	struct command *command = (struct command *)event;
	uint64_t left = command->length;

	command->parts = 0;
	do {
		struct part *part = malloc(sizeof(*part));

		if (!part)
			abort();
		part->command = command;
		part->length =
			command->op <= PVFS_OP_WRITE && left > PART_BYTES ? PART_BYTES : left;
		left -= part->length;
		command->parts++;

		if (command->op == PVFS_OP_READ)
			event_at(&part->event, use_unit(model->read_ns), was_read);
		else if (command->op == PVFS_OP_WRITE)
			event_at(&part->event, use_bus(part), was_received);
		else /* a write's time, and 50 µs for each MiB */
			event_at(&part->event,
				 use_unit(model->write_ns + (part->length * 50 * US >> 20)),
				 part_done);
	} while (left);
}

void drive_submit(struct command *command)
{
	event_at(&command->event, occupy(&gate_free_ns, model->command_ns), start);
}

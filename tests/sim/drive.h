/* SPDX-License-Identifier: BSD-3-Clause */
/* Models of drives. Each serves in the order of arrival, and shows nothing but completions. */
#pragma once

#include "events.h"
#include "pvfs/request.h"

struct command {
	struct event event;
	enum pvfs_op op;
	uint64_t length;
	void (*done)(struct command *command);
	unsigned int parts;
};

/* "nvme", "halting", "gc" or "cloud". False for any other. */
bool drive_choose(const char *model);
void drive_submit(struct command *command);

/* SPDX-License-Identifier: BSD-3-Clause */
/* The changes to a mirror that any thread may make. The keeper writes them down. */
#pragma once

#include "state.h"

/* Returns whether it is now out of the mirror. The last current one stays. `why` lasts for ever. */
bool mirror_give_up(struct mirror *mirror, struct member *member, const char *why);

/* Whether the region is marked on the drives. If not, that is asked for. */
bool mirror_mark(struct mirror *mirror, unsigned int region);

void mirror_ask_keeper(struct mirror *mirror);

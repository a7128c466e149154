/* SPDX-License-Identifier: BSD-3-Clause */
/* Each thread's way to a mirror, and its watch over drives that hang. */
#pragma once

#include "state.h"

/* Makes its two layers, and undoes that once they have no channels. The second is for fibers. */
void channels_register(struct mirror *mirror, uint32_t block_size);
void channels_unregister(struct mirror *mirror);

/* For fibers. Gives each channel the members that the mirror has now, or fails with -ENOMEM. */
int channels_follow_members(struct mirror *mirror);
/* For fibers. Afterwards no region that has a write under way is REGION_IDLE. */
void channels_mark_writes(struct mirror *mirror);

/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads a pool of format 2 into memory, and writes nothing. For fibers. */
#pragma once

#include "state.h"

/* Gives a pool's contents their places, of which the header's are held. */
void metadata_init_space(struct metadata *metadata, uint64_t places);

/*
 * `metadata` is zeros but for its header. The log is read to its end, or with `stops_at_known_end`
 * only as far as the header says. Gives -EUCLEAN for damage that a second copy does not make good.
 */
int metadata_load(struct metadata *metadata, struct layer_channel *channel,
		  bool stops_at_known_end);

/* Applies the records that follow the log. Their drops and deletions are left to be reclaimed. */
int metadata_apply_journal(struct metadata *metadata, const struct journal *journal);

/* Whether or not it was loaded. */
void metadata_destroy(struct metadata *metadata);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The reader of format 1, which release 1 wrote: see docs/formats.md. Its data stays where it is,
 * since each of its clusters is a run of places. So a pool is converted by its first checkpoint,
 * which goes where format 1 kept nothing that is still needed. For fibers.
 */
#pragma once

#include "state.h"

/*
 * `metadata` is zeros but for a header of format 1, which gets a body. The places of the old
 * metadata are held, and are `*image`. Gives -EUCLEAN for damage, and -ERANGE for a pool that is
 * larger than its device.
 */
int format1_load(struct metadata *metadata, struct layer_channel *channel, uint64_t device_size,
		 struct place_run *image);

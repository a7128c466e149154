/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Requests that read a range of both halves under its lock, and put right what they can: a job's,
 * and a guest's read that has failed or that comes before its region has been made alike.
 */
#pragma once

#include "state.h"

/* The `submit` of a channel's `for_mending`, and of its `for_passes`. */
void mirror_mend(struct layer_channel *entry, struct pvfs_io *io);
void mirror_pass_over(struct layer_channel *entry, struct pvfs_io *io);

/* SPDX-License-Identifier: BSD-3-Clause */
/* A mirror's reads. */
#pragma once

#include "state.h"

void mirror_read(struct mirror_channel *channel, struct pvfs_io *io);

/* The half that reads avoid, or -1. */
int mirror_slow_half(const struct mirror_channel *channel);

/* SPDX-License-Identifier: BSD-3-Clause */
/* A mirror's writes, zeroings, flushes and discards. */
#pragma once

#include "state.h"

void mirror_change(struct mirror_channel *channel, struct pvfs_io *io);

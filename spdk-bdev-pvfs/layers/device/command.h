/* SPDX-License-Identifier: BSD-3-Clause */
/* One request to the base bdev, as it is. It is sent again while the drive is out of reach. */
#pragma once

#include "channel.h"

/* `io->internal.channel` is set. */
void command_submit(struct pvfs_io *io);

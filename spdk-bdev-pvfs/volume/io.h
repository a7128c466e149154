/* SPDX-License-Identifier: BSD-3-Clause */
/* The one way into a volume, for guests and for the bdev API alike: see pvfs_submit(). */
#pragma once

#include "state.h"

/* For the volume's io_device. */
int volume_channel_create(void *io_device, void *channel);
void volume_channel_destroy(void *io_device, void *channel);

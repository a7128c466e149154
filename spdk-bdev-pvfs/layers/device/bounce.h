/* SPDX-License-Identifier: BSD-3-Clause */
/* Requests that go to the base in pieces, through buffers of our own. */
#pragma once

#include "channel.h"

int bounce_open(struct bounce *bounce);
void bounce_close(struct bounce *bounce);

/*
 * A read or write. It is copied if it says so, or if its buffers are cut inside a block or
 * misaligned, which virtio allows but O_DIRECT and NVMe do not.
 */
void bounce_or_send(struct pvfs_io *io);

/*
 * Zeroes a range of an NVMe drive without trusting it. Some drives refuse Write Zeroes, and some
 * acknowledge it and do nothing. So each piece is read back, and written if it is not zeros.
 */
void bounce_zero(struct pvfs_io *io);

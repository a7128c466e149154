/* SPDX-License-Identifier: BSD-3-Clause */
/* What Linux says of the disk behind a descriptor. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* False for anything but a block device. */
bool linux_disk_has_no_cache(int fd);

/* The `diskseq` of the disk that it is or lies on, or 0 if its file system has no one disk. */
uint64_t linux_disk_sequence(int fd);

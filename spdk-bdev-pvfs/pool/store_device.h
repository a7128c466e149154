/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include "store.h"

/* Gives the lvol store a device whose metadata blocks are `image`, and whose data goes nowhere. */
void store_device_init(struct store *store, struct image *image);

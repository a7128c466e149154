/* SPDX-License-Identifier: BSD-3-Clause */
/* A pool's volume as a layer: the part of each request that runs on the request's own thread. */
#pragma once

#include "state.h"

/* The disk is a volume, and stays until all the layer's channels are closed. */
struct layer *disk_layer(struct pool *pool, struct pool_disk *disk);

/* For the pool's io_device. */
int pool_channel_create(void *pool, void *channel);
void pool_channel_destroy(void *pool, void *channel);

/* SPDX-License-Identifier: BSD-3-Clause */
/* The data path: a reactor moves one ring's requests to a volume, and their results back. */
#pragma once

#include "port.h"

/* Both are for the port's thread, and block as struct vhost_device_ops allows. */
int queue_start(struct port *port, struct vhost_queue *vhost);
void queue_stop(struct vhost_queue *vhost);

/* SPDX-License-Identifier: BSD-3-Clause */
/* The leader's loop: it polls the rings while there is work, and otherwise sleeps until a kick. */
#pragma once

#include "device.h"

/* The first is before the seccomp filter. */
int poller_init(void);
int poller_start(void);

/* These are for other threads, and return when the leader has done it. */
void poller_add(struct vhost_queue *queue);
void poller_remove(struct vhost_queue *queue);

/* Finishes what is under way, and tells the guest that there will be no more. */
void poller_abandon(void);

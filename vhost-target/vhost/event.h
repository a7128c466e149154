/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The eventfds that a front end gives us, used without ever blocking.
 *
 * The front end shares their flags and their count, so it can make a plain read() or write()
 * wait for ever, whatever we set on them.
 */
#pragma once

#include <linux/aio_abi.h>
#include <stdbool.h>
#include <stdint.h>

/* Where this process finds what /proc/self/fd has. */
extern const char *vhost_event_fd_folder;

bool vhost_event_is_eventfd(int fd);

/* Takes the count of signals since the last call. */
uint64_t vhost_event_drain(int fd);

/* Signals eventfds. One thread at a time uses it. */
struct vhost_signaller {
	aio_context_t context;
	int null_fd;
};

int vhost_signaller_init(struct vhost_signaller *signaller);
void vhost_signaller_destroy(struct vhost_signaller *signaller);

/* Returns whether the signal was sent. */
bool vhost_signal(struct vhost_signaller *signaller, int fd);

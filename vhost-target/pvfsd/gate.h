/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Who may use a volume's socket. Under libvirt every QEMU has the same user, and Linux 6.12's
 * AppArmor does not see a connection to a socket's path. So we look at the client's profile.
 */
#pragma once

#include <pthread.h>

#include "pvfs/volume.h"

/* Until the first grant, the socket's file rights alone decide. */
struct gate {
	pthread_mutex_t lock;
	bool guarded;
	struct pvfs_grant grant;
};

#define GATE_INITIALIZER ((struct gate){ .lock = PTHREAD_MUTEX_INITIALIZER })

/* Replaces the grant, and the access list of the socket at `path`. */
int gate_set(struct gate *gate, const char *path, const struct pvfs_grant *grant,
	     struct pvfs_error *error);

/* For any thread. Root and our own user always pass. */
bool gate_admits(struct gate *gate, int connection, struct pvfs_error *why_not);

/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A vhost-user socket, with one client at a time.
 *
 * The caller gives each server a thread of its own. Whatever its client leaves unsent or unread,
 * and however long its memory takes to map or its requests to drain, only that thread waits.
 */
#pragma once

#include "device.h"

struct vhost_server;

/*
 * Listens at `path`, replacing a socket that is there: the caller owns the folder. `device` must
 * outlive the server.
 */
int vhost_server_create(const char *path, const struct vhost_device *device,
			struct vhost_server **out);

/* The same in two steps, for a socket that is made elsewhere. It does not block, and is not
 * removed. */
int vhost_server_listen(const char *path);
int vhost_server_adopt(int listener, const struct vhost_device *device, struct vhost_server **out);

/* Serves clients until it is stopped. When it returns, no queue runs and no memory is mapped. */
void vhost_server_run(struct vhost_server *server);

/* Removes the socket and frees a server that is not running. */
void vhost_server_destroy(struct vhost_server *server);

/* The rest may be called on any thread, and do not block. */

void vhost_server_stop(struct vhost_server *server);
void vhost_server_config_changed(struct vhost_server *server);
/* A client that has sent half a message delays the interlude until it sends the rest. */
void vhost_server_interrupt(struct vhost_server *server);
bool vhost_server_connected(struct vhost_server *server);

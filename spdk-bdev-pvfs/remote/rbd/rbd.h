/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A bdev on a Ceph RBD image. SPDK's own connects, follows changes and closes on a reactor, which a
 * lost link would stop, and it cannot hold the image's lock.
 */
#pragma once

#include <rbd/librbd.h>

#include "remote/lease.h"
#include "spdk/bdev_module.h"

#define OWNER_BYTES 128

/* All but the first two may be NULL. */
struct image_address {
	char *pool, *image, *name_space;
	char *config_file, *user, *key_file;
};

struct connection {
	rados_t cluster;
	rados_ioctx_t pool;
	rbd_image_t image;
	uint64_t size;
	struct spdk_uuid uuid; /* the same on every host */
};

struct rbd_bdev {
	struct spdk_bdev bdev;
	struct image_address address;
	struct connection connection; /* open while a lease is taken or held */
	char owner[OWNER_BYTES];      /* how the lock names this connection */
};

/* connection.c. These block. One that is only for a look gives up after a while. */
enum connection_use { FOR_A_LOOK, FOR_READING, FOR_WRITING };
int connection_open(struct connection *connection, const struct image_address *address,
		    enum connection_use use, struct pvfs_error *error);
void connection_close(struct connection *connection);

/* lock.c */
extern const struct lease_ops rbd_lock_ops;

/* bdev.c, for fibers. Creating may take the strings out of `address`, whatever the result. */
int rbd_bdev_create(const char *name, struct image_address *address, struct pvfs_error *error);
int rbd_bdev_delete(const char *name, struct pvfs_error *error);

/* SPDX-License-Identifier: BSD-3-Clause */
/* A volume as an NVMe subsystem. All is for the application thread. */
#pragma once

#include "hosts.h"
#include "namespace.h"
#include "spdk/nvmf.h"

#define NQN_PREFIX "nqn.2026-12.pvfs:"

struct subsystem {
	/* The owner sets these two, and registers the bdev. */
	struct spdk_uuid uuid;
	/* A change of the reservation was not saved. Hosts are shut out until it is opened anew. */
	void (*on_unsaved)(struct subsystem *subsystem);
	struct namespace_bdev ns;

	struct spdk_nvmf_subsystem *nvmf; /* NULL while it is closed */
	struct spdk_nvmf_reservation_info reservation;
	unsigned int pending_disconnects; /* SPDK uses `nvmf` until each has ended */
};

/* For fibers, one at a time. Opening reads the volume's files; closing waits for its requests. */
int subsystem_open(struct subsystem *subsystem, struct pvfs_error *error);
void subsystem_close(struct subsystem *subsystem);

/* Lets a host in, or gives it another key for its next connections. */
int subsystem_allow(struct subsystem *subsystem, const struct host *host, struct pvfs_error *error);

/* Refuses the host, and begins to end its connections. */
void subsystem_deny(struct subsystem *subsystem, const char *host_nqn);

/* As in nvmf_controllers.h, but also while it is closed. */
unsigned int subsystem_connections(const struct subsystem *subsystem, const char *host_nqn);

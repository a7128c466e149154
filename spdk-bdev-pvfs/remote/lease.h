/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The right to write to a base that other hosts reach too. The storage itself enforces it, and
 * remembers which host had it last.
 *
 * A new client takes the lease if it is free, or if its holder no longer answers. One that has run
 * before, here or on the host that it comes from, gets it only if no other host has had it since:
 * its memory would no longer match the disk.
 *
 * All is for the application thread, except reading `state`, `gone`, `turn` and `sure_until_tick`.
 */
#pragma once

#include <stdatomic.h>

#include "pvfs/error.h"
#include "spdk/bdev.h"
#include "support/fiber.h"

enum lease_state {
	LEASE_FREE,
	LEASE_TAKING,
	LEASE_HELD,
	LEASE_DENIED, /* refused or lost, until this client lets go */
};

/* Which host must have been the last to have it. */
struct lease_claim {
	bool returning;	  /* this one, */
	uint16_t follows; /* or else the one with this tag, or any if it is 0 */
	bool was_met;	  /* so a try that was cut short may have made this host the last */
};

struct lease;

/* These run in the lease's fiber, and may wait for as long as the link is down. */
struct lease_ops {
	const char *kind;
	/* Optional: whether a new base can do all this. It runs in the caller's fiber. */
	int (*vet)(struct lease *lease, struct pvfs_error *error);
	/* -EAGAIN for trouble that may pass, and -EBUSY while another holder answers. */
	int (*take)(struct lease *lease, struct pvfs_error *error);
	/* Fails only if the lease is known to be lost. */
	int (*keep)(struct lease *lease, struct pvfs_error *error);
	/* After any attempt to take, with no request under way. */
	void (*release)(struct lease *lease);
};

struct lease {
	_Atomic enum lease_state state;
	struct pvfs_error why; /* it is denied, or still being taken */
	const struct lease_ops *ops;
	struct spdk_bdev_desc *desc;
	bool read_only;
	struct lease_claim claim;
	atomic_bool gone; /* the base is being removed, so its link will not return */
	/* No other host can have it before then. 0 where the storage refuses an ousted host's
	 * reads. */
	_Atomic uint64_t sure_until_tick;

	/* The user's. It is called before the lease counts as held, and then regularly. */
	void (*look_at_size)(void *context);
	void *context;

	struct spdk_io_channel *channel; /* for the ops to get; it is put at the end */
	uint64_t key;			 /* the ops' */

	atomic_uint turn; /* counts the times that it was let go of */
	bool busy, closing;
	struct waiter wake, ended;
};

/* It tells this host from others. The state file keeps it. */
extern struct spdk_uuid lease_host;

/* The part of a host's id that all kinds of storage have room for. */
#define LEASE_HOST_MASK UINT64_C(0x00ffffffffff0000)

uint64_t lease_host_bits(const struct spdk_uuid *host);

/* Whether the claim allows taking the lease after that host, which is 0 if there was none. */
bool lease_may_follow(struct lease_claim *claim, uint64_t last_host_bits);

extern const struct lease_ops reservation_ops;

/* NULL if out of memory. Destroying is for a fiber. */
struct lease *lease_create(const struct lease_ops *ops, struct spdk_bdev_desc *desc,
			   bool read_only);
void lease_destroy(struct lease *lease);

void lease_want(struct lease *lease, bool returning);
void lease_deny(struct lease *lease, const char *why);
/* No request may be under way. */
void lease_let_go(struct lease *lease);

/* For a fiber: waits a few seconds for it to be given back. If so, destroying does not wait. */
bool lease_comes_to_rest(struct lease *lease);

/* See pvfs_last_host(). */
uint16_t lease_last_host(const struct lease *lease);

/* The refusals that all kinds share. */
int lease_is_elsewhere(struct pvfs_error *error);
int lease_was_taken(struct pvfs_error *error);

const char *lease_state_name(const struct lease *lease);

/* Counts whatever may wait for the network: see pvfs_end_may_hang(). */
extern atomic_uint network_users;

/* SPDX-License-Identifier: BSD-3-Clause */
#include "lease.h"

#include "pvfs/volume.h"
#include "spdk/log.h"
#include "spdk/thread.h"
#include "support/clock.h"

#define KEEP_EVERY_US 2000000
#define BUSY_RETRY_US 50000
#define TROUBLE_RETRY_US 500000

/*
 * Ceph counts a silent holder as alive for 30 s. And a VM that was paused before its migration
 * holds on until the source's QEMU has ended.
 */
#define HANDOVER_PATIENCE_NS UINT64_C(60000000000)

#define REST_PATIENCE_US 3000000
#define REST_POLL_US 10000

struct spdk_uuid lease_host;
atomic_uint network_users;

int lease_is_elsewhere(struct pvfs_error *error)
{
	return pvfs_fail(error, -EBUSY, "another host is using it");
}

int lease_was_taken(struct pvfs_error *error)
{
	return pvfs_fail(error, -ESTALE, "another host has taken it over: stop this VM");
}

static const char *name_of(const struct lease *lease)
{
	return spdk_bdev_get_name(spdk_bdev_desc_get_bdev(lease->desc));
}

static void deny(struct lease *lease)
{
	lease->state = LEASE_DENIED;
	SPDK_ERRLOG("requests to %s fail from now on: %s\n", name_of(lease), lease->why.text);
}

static int take(struct lease *lease, unsigned int turn)
{
	uint64_t give_up_ns = 0;

	while (!lease->gone) {
		struct pvfs_error before = lease->why;
		int rc = lease->ops->take(lease, &lease->why);

		if (rc == -EAGAIN && lease->turn == turn &&
		    strcmp(before.text, lease->why.text) != 0)
			SPDK_WARNLOG("requests to %s wait: %s\n", name_of(lease), lease->why.text);
		if (rc == -EBUSY && !give_up_ns)
			give_up_ns = clock_now_ns() + HANDOVER_PATIENCE_NS;
		if (rc != -EAGAIN && (rc != -EBUSY || clock_now_ns() >= give_up_ns))
			return rc;
		if (lease->turn == turn)
			waiter_wait_for(&lease->wake,
					rc == -EBUSY ? BUSY_RETRY_US : TROUBLE_RETRY_US);
		if (lease->turn != turn)
			return rc;
	}
	return pvfs_fail(&lease->why, -ENODEV, "its bdev was removed");
}

/* From the wish for it until it is let go of. */
static void serve_turn(struct lease *lease, unsigned int turn)
{
	int rc = take(lease, turn);

	while (!rc && lease->turn == turn) {
		lease->look_at_size(lease->context);
		lease->state = LEASE_HELD;
		if (waiter_wait_for(&lease->wake, KEEP_EVERY_US) == -ETIMEDOUT)
			rc = lease->ops->keep(lease, &lease->why);
	}
	if (lease->turn == turn)
		deny(lease);
	while (lease->turn == turn)
		waiter_wait(&lease->wake);
	lease->ops->release(lease);
}

static void run(void *argument)
{
	struct lease *lease = argument;

	while (!lease->closing) {
		lease->busy = lease->state == LEASE_TAKING;
		if (lease->busy)
			serve_turn(lease, lease->turn);
		else
			waiter_wait(&lease->wake);
	}
	waiter_done(&lease->ended, 0);
}

struct lease *lease_create(const struct lease_ops *ops, struct spdk_bdev_desc *desc, bool read_only)
{
	struct lease *lease = calloc(1, sizeof(*lease));

	if (!lease || fiber_start(run, lease)) {
		free(lease);
		return NULL;
	}
	lease->ops = ops;
	lease->desc = desc;
	lease->read_only = read_only;
	network_users++;
	return lease;
}

void lease_destroy(struct lease *lease)
{
	lease->closing = true;
	lease_let_go(lease);
	waiter_wait(&lease->ended);
	if (lease->channel)
		spdk_put_io_channel(lease->channel);
	free(lease);
	network_users--;
}

void lease_want(struct lease *lease, bool returning)
{
	if (lease->state != LEASE_FREE)
		return;
	lease->claim.returning = returning;
	lease->state = LEASE_TAKING;
	pvfs_fail(&lease->why, -EAGAIN,
		  "waiting for the storage, or for the last holder to answer");
	waiter_done(&lease->wake, 0);
}

void lease_deny(struct lease *lease, const char *why)
{
	pvfs_fail(&lease->why, -ESTALE, "%s", why);
	deny(lease);
}

void lease_let_go(struct lease *lease)
{
	lease->turn++;
	lease->state = LEASE_FREE;
	waiter_done(&lease->wake, 0);
}

bool lease_comes_to_rest(struct lease *lease)
{
	for (int waited = 0; lease->busy && waited < REST_PATIENCE_US; waited += REST_POLL_US)
		waiter_wait_for(&(struct waiter){ 0 }, REST_POLL_US);
	return !lease->busy;
}

const char *lease_state_name(const struct lease *lease)
{
	static const char *const names[] = {
		[LEASE_FREE] = "free",
		[LEASE_TAKING] = "taking",
		[LEASE_HELD] = "held",
		[LEASE_DENIED] = "denied",
	};

	return names[lease->state];
}

uint64_t lease_host_bits(const struct spdk_uuid *host)
{
	uint64_t bits;

	memcpy(&bits, host->u.raw + sizeof(bits), sizeof(bits));
	return bits & LEASE_HOST_MASK;
}

static uint16_t tag_of(uint64_t host_bits)
{
	return host_bits ? (uint16_t)(host_bits % PVFS_MAX_HOST_TAG + 1) : 0;
}

bool lease_may_follow(struct lease_claim *claim, uint64_t last_host_bits)
{
	bool was_here = last_host_bits == lease_host_bits(&lease_host);

	if (claim->returning)
		return was_here;
	if (claim->follows && claim->follows != tag_of(last_host_bits))
		return claim->was_met && was_here;
	claim->was_met = true;
	return true;
}

uint16_t lease_last_host(const struct lease *lease)
{
	if (lease->read_only)
		return 0;
	if (lease->state == LEASE_TAKING && !lease->claim.returning)
		return lease->claim.follows;
	return tag_of(lease_host_bits(&lease_host));
}

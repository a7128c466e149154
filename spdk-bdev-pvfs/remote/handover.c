/* SPDX-License-Identifier: BSD-3-Clause */
#include "public/handover.h"

#include "lease.h"
#include "volume/volume.h"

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

void pvfs_expect_last_host(struct pvfs_volume *volume, uint16_t tag)
{
	volume->device.lease->claim = (struct lease_claim){ .follows = tag };
}

uint16_t pvfs_last_host(const struct pvfs_volume *volume)
{
	const struct lease *lease = volume->device.lease;

	if (!lease || lease->read_only)
		return 0;
	if (lease->state == LEASE_TAKING && !lease->claim.returning)
		return lease->claim.follows;
	return tag_of(lease_host_bits(&lease_host));
}

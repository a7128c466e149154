/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A lease as an NVMe reservation, of the type Write Exclusive. It is never released, so that a host
 * that was ousted stays out: a bit of its key says that it is free.
 *
 * A target cannot say whether a holder lives. So a contender registers and waits, and a holder that
 * finds another's registration removes it. If nobody does, the contender preempts.
 */
#include "lease.h"
#include "spdk/env.h"
#include "spdk/nvme_spec.h"
#include "spdk/util.h"

/* docs/formats.md describes the key. */
#define KEY_MARK (UINT64_C(0x70) << 56)
#define KEY_MARK_MASK (UINT64_C(0xff) << 56)
#define KEY_SERIAL_STEP UINT64_C(2)
#define KEY_FREE UINT64_C(1)

/* Several of a holder's looks, and time for it to restart or reconnect. */
#define CHALLENGE_US 15000000
#define CHALLENGE_POLL_US 20000
/* After a look that left no contender. The rest of a challenge is for clocks that differ. */
#define SURE_FOR_S 12

#define MAX_REGISTRANTS 63

struct report {
	struct spdk_nvme_reservation_status_extended_data status;
	struct spdk_nvme_registered_ctrlr_extended_data registrants[MAX_REGISTRANTS];
};

static void command_done(struct spdk_bdev_io *io, bool success, void *waiter)
{
	uint32_t unused;
	int type, code, rc = -EAGAIN;

	spdk_bdev_io_get_nvme_status(io, &unused, &type, &code);
	spdk_bdev_free_io(io);
	if (type == SPDK_NVME_SCT_GENERIC && code == SPDK_NVME_SC_RESERVATION_CONFLICT)
		rc = -EBUSY;
	if (type == SPDK_NVME_SCT_GENERIC &&
	    (code == SPDK_NVME_SC_INVALID_OPCODE || code == SPDK_NVME_SC_INVALID_FIELD))
		rc = -ENOTSUP;
	waiter_done(waiter, success ? 0 : rc);
}

static int send_by(struct lease *lease, typeof(spdk_bdev_nvme_io_passthru) *way,
		   const struct spdk_nvme_cmd *command, void *data, size_t size)
{
	struct waiter waiter = { 0 };

	if (!lease->channel)
		lease->channel = spdk_bdev_get_io_channel(lease->desc);
	if (!lease->channel ||
	    way(lease->desc, lease->channel, command, data, size, command_done, &waiter))
		return -EAGAIN;
	return waiter_wait(&waiter);
}

static int read_report(struct lease *lease, struct report *report)
{
	struct spdk_nvme_cmd command = { .opc = SPDK_NVME_OPC_RESERVATION_REPORT,
					 .cdw10 = sizeof(*report) / sizeof(uint32_t) - 1,
					 .cdw11_bits.resv_report.eds = 1 };
	int rc = send_by(lease, spdk_bdev_nvme_io_passthru, &command, report, sizeof(*report));

	report->status.data.regctl = rc ? 0 : spdk_min(report->status.data.regctl, MAX_REGISTRANTS);
	return rc;
}

/* Without the `old` key, it replaces whichever this pvfsd has. */
static int change_key(struct lease *lease, enum spdk_nvme_reservation_register_action action,
		      uint64_t old, uint64_t key)
{
	struct spdk_nvme_reservation_register_data keys = { .crkey = old, .nrkey = key };
	struct spdk_nvme_cmd command = {
		.opc = SPDK_NVME_OPC_RESERVATION_REGISTER,
		.cdw10_bits.resv_register = {
			.rrega = action,
			.iekey = action == SPDK_NVME_RESERVE_REPLACE_KEY && !old,
			.cptpl = SPDK_NVME_RESERVE_PTPL_PERSIST_POWER_LOSS,
		},
	};

	return send_by(lease, spdk_bdev_nvme_io_passthru, &command, &keys, sizeof(keys));
}

/* Removes the registrant with that key, and takes its reservation if it has one. 0 is nobody. */
static int oust(struct lease *lease, uint64_t key)
{
	struct spdk_nvme_reservation_acquire_data keys = { .crkey = lease->key, .prkey = key };
	struct spdk_nvme_cmd command = {
		.opc = SPDK_NVME_OPC_RESERVATION_ACQUIRE,
		.cdw10_bits.resv_acquire = { .racqa = key ? SPDK_NVME_RESERVE_PREEMPT_ABORT :
							    SPDK_NVME_RESERVE_ACQUIRE,
					     .rtype = SPDK_NVME_RESERVE_WRITE_EXCLUSIVE },
	};

	return send_by(lease, spdk_bdev_nvme_io_passthru, &command, &keys, sizeof(keys));
}

static uint64_t holder_in(const struct report *report)
{
	for (unsigned int i = 0; i < report->status.data.regctl; i++) {
		if (report->registrants[i].rcsts.status)
			return report->registrants[i].rkey;
	}
	return 0;
}

static bool is_registered(const struct report *report, uint64_t key)
{
	for (unsigned int i = 0; i < report->status.data.regctl; i++) {
		if (report->registrants[i].rkey == key)
			return true;
	}
	return false;
}

static bool is_of_this_host(uint64_t key)
{
	return (key & LEASE_HOST_MASK) == lease_host_bits(&lease_host);
}

static int may_contend(struct lease *lease, uint64_t holder, struct pvfs_error *error)
{
	if (holder && (holder & KEY_MARK_MASK) != KEY_MARK)
		return pvfs_fail(error, -EPERM, "another program has reserved it, with key %#lx",
				 holder);
	return lease_may_follow(&lease->claim, holder & LEASE_HOST_MASK) ? 0 :
									   lease_was_taken(error);
}

/* Each pvfsd is a registrant of its own, so ousting the one before us also ends its writes. */
static int enrol(struct lease *lease, const struct report *report)
{
	if (lease->key && is_registered(report, lease->key))
		return 0;
	lease->key = KEY_MARK | lease_host_bits(&lease_host);
	while (is_registered(report, lease->key) || is_registered(report, lease->key | KEY_FREE))
		lease->key += KEY_SERIAL_STEP;

	int rc = change_key(lease, SPDK_NVME_RESERVE_REGISTER_KEY, 0, lease->key);

	/* We are still there, from an earlier lease. */
	return rc == -EBUSY ? change_key(lease, SPDK_NVME_RESERVE_REPLACE_KEY, 0, lease->key) : rc;
}

static int explain(int rc, struct pvfs_error *error)
{
	if (rc == -ENOTSUP)
		return pvfs_fail(error, rc,
				 "the target has no reservations that last through its restart, "
				 "which pvfs needs to keep other hosts out");
	return rc == -EBUSY ? lease_is_elsewhere(error) :
			      pvfs_fail(error, rc, "the target does not answer");
}

static int take(struct lease *lease, struct pvfs_error *error)
{
	unsigned int turn = lease->turn;
	uint64_t challenged = 0, waited_us = 0;
	struct report report;

	if (lease->read_only)
		return 0;

	uint64_t asked_tick = spdk_get_ticks();
	int rc = read_report(lease, &report);

	if (!rc && may_contend(lease, holder_in(&report), error))
		return error->code;
	rc = rc ?: enrol(lease, &report);

	while (!rc && lease->turn == turn && !(rc = read_report(lease, &report))) {
		uint64_t holder = holder_in(&report);

		if (holder == lease->key) {
			lease->sure_until_tick = asked_tick + SURE_FOR_S * spdk_get_ticks_hz();
			return 0;
		}
		asked_tick = spdk_get_ticks();
		if (may_contend(lease, holder, error))
			return error->code;
		waited_us = holder == challenged ? waited_us + CHALLENGE_POLL_US : 0;
		challenged = holder;

		if (!is_registered(&report, lease->key))
			rc = -EBUSY;
		else if (!holder || is_of_this_host(holder) || (holder & KEY_FREE) ||
			 waited_us >= CHALLENGE_US)
			rc = oust(lease, holder);
		else
			waiter_wait_for(&lease->wake, CHALLENGE_POLL_US);
	}
	return explain(rc ?: -EAGAIN, error);
}

static int keep(struct lease *lease, struct pvfs_error *error)
{
	uint64_t asked_tick = spdk_get_ticks();
	struct report report;
	bool alone = true;

	if (lease->read_only || read_report(lease, &report))
		return 0;
	if (holder_in(&report) != lease->key)
		return lease_was_taken(error);
	for (unsigned int i = 0; i < report.status.data.regctl; i++) {
		if (report.registrants[i].rkey && report.registrants[i].rkey != lease->key)
			alone &= oust(lease, report.registrants[i].rkey) == 0;
	}
	if (alone)
		lease->sure_until_tick = asked_tick + SURE_FOR_S * spdk_get_ticks_hz();
	return 0;
}

/* If this fails, the next host waits out its challenge. */
static void release(struct lease *lease)
{
	struct report report;

	if (lease->key && read_report(lease, &report) == 0 && is_registered(&report, lease->key))
		change_key(lease, SPDK_NVME_RESERVE_REPLACE_KEY, lease->key, lease->key | KEY_FREE);
}

static int vet(struct lease *lease, struct pvfs_error *error)
{
	const char *name = spdk_bdev_get_name(spdk_bdev_desc_get_bdev(lease->desc));
	struct spdk_nvme_cmd identify = { .opc = SPDK_NVME_OPC_IDENTIFY,
					  .cdw10_bits.identify.cns = SPDK_NVME_IDENTIFY_NS };
	struct spdk_nvme_ns_data data;

	if (lease->read_only)
		return 0;
	/* NVMe bdevs are named CONTROLLERnNAMESPACE. */
	identify.nsid = (uint32_t)strtoul(strrchr(name, 'n') + 1, NULL, 10);

	int rc = send_by(lease, spdk_bdev_nvme_admin_passthru, &identify, &data, sizeof(data));

	if (!rc && !(data.nsrescap.rescap.ptpls && data.nsrescap.rescap.wes))
		rc = -ENOTSUP;
	return rc ? explain(rc, error) : 0;
}

const struct lease_ops reservation_ops = { "nvme-tcp", vet, take, keep, release };

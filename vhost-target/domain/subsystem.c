/* SPDX-License-Identifier: BSD-3-Clause */
#include "subsystem.h"

#include "fiber.h"
#include "nvmf_compat.h"
#include "nvmf_controllers.h"
#include "reservation.h"
#include "spdk/log.h"
#include "spdk/string.h"
#include "target.h"

#define LOOK_EVERY_US 1000

static const struct pvfs_volume_info *info_of(const struct subsystem *subsystem)
{
	return pvfs_volume_info(subsystem->ns.bdev.ctxt);
}

int subsystem_allow(struct subsystem *subsystem, const struct host *host, struct pvfs_error *error)
{
	struct spdk_key *key = key_get(host->key);
	struct spdk_nvmf_subsystem_key_opts change = { .size = sizeof(change), .dhchap_key = key };
	struct spdk_nvmf_host_opts first = { .size = sizeof(first), .dhchap_key = key };
	int rc = -ENOMEM;

	/* Without a key, SPDK would let the host in unasked. */
	if (key && spdk_nvmf_subsystem_host_allowed(subsystem->nvmf, host->nqn))
		rc = spdk_nvmf_subsystem_set_keys(subsystem->nvmf, host->nqn, &change);
	else if (key)
		rc = spdk_nvmf_subsystem_add_host_ext(subsystem->nvmf, host->nqn, &first);
	spdk_keyring_put_key(key);
	return rc ? pvfs_fail(error, rc, "cannot allow host %s: %s", host->nqn,
			      spdk_strerror(-rc)) :
		    0;
}

static void disconnected(void *argument, int status)
{
	struct subsystem *subsystem = argument;

	subsystem->pending_disconnects--;
}

void subsystem_deny(struct subsystem *subsystem, const char *host_nqn)
{
	char nqn[SPDK_NVMF_NQN_MAX_LEN + 1];

	/* It may be SPDK's own copy, which goes with the host. */
	snprintf(nqn, sizeof(nqn), "%s", host_nqn);
	spdk_nvmf_subsystem_remove_host(subsystem->nvmf, nqn);
	subsystem->pending_disconnects++;
	if (compat_disconnect_host(subsystem->nvmf, nqn, disconnected, subsystem))
		subsystem->pending_disconnects--;
}

static void deny_all(struct subsystem *subsystem)
{
	for (const struct spdk_nvmf_host *host;
	     (host = spdk_nvmf_subsystem_get_first_host(subsystem->nvmf));)
		subsystem_deny(subsystem, spdk_nvmf_host_get_nqn(host));
}

unsigned int subsystem_connections(const struct subsystem *subsystem, const char *host_nqn)
{
	return subsystem->nvmf ? controllers_connected(subsystem->nvmf, host_nqn) : 0;
}

static struct subsystem *owner_of(const struct spdk_nvmf_ns *ns)
{
	return SPDK_CONTAINEROF(spdk_nvmf_ns_get_bdev((struct spdk_nvmf_ns *)ns), struct subsystem,
				ns.bdev);
}

static bool can_persist(const struct spdk_nvmf_ns *ns)
{
	return true;
}

static int give_reservation(const struct spdk_nvmf_ns *ns, struct spdk_nvmf_reservation_info *info)
{
	const struct subsystem *subsystem = owner_of(ns);

	*info = subsystem->reservation;
	return spdk_uuid_fmt_lower(info->bdev_uuid, sizeof(info->bdev_uuid),
				   &subsystem->ns.bdev.uuid);
}

/*
 * SPDK keeps a change that we could not save, and would answer its repetition with success. A
 * restart would then bring back a holder that was fenced.
 */
static int keep_reservation(const struct spdk_nvmf_ns *ns,
			    const struct spdk_nvmf_reservation_info *info)
{
	struct subsystem *subsystem = owner_of(ns);
	struct pvfs_error error;

	if (reservation_save(info_of(subsystem)->serial, info, &error) == 0) {
		subsystem->reservation = *info;
		return 0;
	}
	SPDK_ERRLOG("volume %s: %s\n", info_of(subsystem)->name, error.text);
	deny_all(subsystem);
	subsystem->on_unsaved(subsystem);
	return error.code;
}

static void state_changed(struct spdk_nvmf_subsystem *nvmf, void *waiter, int status)
{
	waiter_done(waiter, status);
}

static int start(struct subsystem *subsystem, const struct hosts *hosts, struct pvfs_error *error)
{
	static const struct spdk_nvmf_ns_reservation_ops reservations =
		COMPAT_RESERVATION_OPS(can_persist, keep_reservation, give_reservation);
	struct spdk_nvmf_ns_opts options;
	struct waiter started = { 0 };

	spdk_nvmf_set_custom_ns_reservation_ops(&reservations);
	spdk_nvmf_subsystem_set_sn(subsystem->nvmf, info_of(subsystem)->serial);
	spdk_nvmf_subsystem_set_mn(subsystem->nvmf, "pvfs volume");

	spdk_nvmf_ns_opts_get_defaults(&options, sizeof(options));
	options.nsid = 1;
	options.uuid = subsystem->uuid;
	memcpy(options.nguid, &subsystem->uuid, sizeof(options.nguid));
	if (!spdk_nvmf_subsystem_add_ns_ext(subsystem->nvmf, subsystem->ns.name, &options,
					    sizeof(options), NULL))
		return pvfs_fail(error, -EIO, "SPDK's target refused the namespace");

	for (size_t i = 0; i < hosts->count; i++) {
		if (subsystem_allow(subsystem, &hosts->list[i], error))
			return error->code;
	}
	/* Only now: a host that came back to no namespace would drop its disk. */
	if (spdk_nvmf_subsystem_start(subsystem->nvmf, state_changed, &started) ||
	    waiter_wait(&started))
		return pvfs_fail(error, -EIO, "SPDK's target cannot start the subsystem");
	return 0;
}

int subsystem_open(struct subsystem *subsystem, struct pvfs_error *error)
{
	const struct pvfs_volume_info *info = info_of(subsystem);
	char nqn[sizeof(NQN_PREFIX) + PVFS_NAME_MAX];
	struct hosts hosts;

	if (hosts_load(info->serial, &hosts, error) ||
	    reservation_load(info->serial, &subsystem->reservation, error))
		return error->code;

	snprintf(nqn, sizeof(nqn), NQN_PREFIX "%s", info->name);
	subsystem->nvmf = target_add_subsystem(nqn);
	if (!subsystem->nvmf)
		return pvfs_fail(error, -EIO, "SPDK's target cannot make subsystem %s", nqn);

	int rc = start(subsystem, &hosts, error);

	if (rc)
		subsystem_close(subsystem);
	return rc;
}

static void destroyed(void *waiter)
{
	waiter_done(waiter, 0);
}

void subsystem_close(struct subsystem *subsystem)
{
	struct spdk_nvmf_subsystem *nvmf = subsystem->nvmf;
	struct waiter step = { 0 };
	int rc;

	if (!nvmf)
		return;
	/* First, since stopping frees what a reservation command under way still uses. */
	deny_all(subsystem);
	while (subsystem->pending_disconnects || controllers_exist(nvmf, NULL))
		waiter_wait_for(&step, LOOK_EVERY_US);
	subsystem->nvmf = NULL;

	/* SPDK starts it again if it was paused for a change of size. */
	do {
		if (spdk_nvmf_subsystem_stop(nvmf, state_changed, &step) == 0)
			waiter_wait(&step);
		rc = spdk_nvmf_subsystem_destroy(nvmf, destroyed, &step);
	} while (rc == -EAGAIN);
	if (rc == -EINPROGRESS)
		waiter_wait(&step);
}

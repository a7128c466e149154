/* SPDX-License-Identifier: BSD-3-Clause */
#include "access.h"

#include "exports.h"
#include "leftovers.h"
#include "nvmf_controllers.h"
#include "pvfs/inventory.h"
#include "reservation.h"

#define LOOK_EVERY_US 1000

/* A volume's file of hosts, while it is being changed. */
struct host_file {
	char serial[PVFS_SERIAL_LENGTH + 1];
	struct hosts hosts;
};

/* A volume that is offline has hosts too. `file` starts as zeros. */
static int load_hosts(const char *volume, struct host_file *file, struct pvfs_error *error)
{
	if (exports_are_stopping())
		return pvfs_fail(error, -ESHUTDOWN, "the daemon is stopping");
	/* So that it knows of every volume that has a file. */
	leftovers_remove();

	struct pvfs_inventory *inventory = pvfs_inventory_get();

	for (unsigned int i = 0; inventory && i < inventory->volume_count; i++) {
		if (strcmp(inventory->volumes[i].name, volume) == 0)
			memcpy(file->serial, inventory->volumes[i].serial, sizeof(file->serial));
	}
	pvfs_inventory_put(inventory);
	if (!*file->serial)
		return pvfs_fail(error, -ENODEV, "there is no volume '%s'", volume);
	return hosts_load(file->serial, &file->hosts, error);
}

static int add_host(const char *volume, const struct host *host, struct pvfs_error *error)
{
	struct host_file file = { 0 };

	if (load_hosts(volume, &file, error))
		return error->code;

	struct host *entry = hosts_find(&file.hosts, host->nqn);

	if (!entry && file.hosts.count == MAX_HOSTS)
		return pvfs_fail(error, -ENOSPC, "volume '%s' has %d hosts, which is the most",
				 volume, MAX_HOSTS);
	if (!entry)
		entry = &file.hosts.list[file.hosts.count++];
	*entry = *host;
	if (hosts_save(file.serial, &file.hosts, error))
		return error->code;

	struct subsystem *subsystem = exports_find(volume);

	return subsystem ? subsystem_allow(subsystem, entry, error) : 0;
}

int access_allow(const char *volume, const struct host *host, struct pvfs_error *error)
{
	pvfs_wait_until_restored();
	fiber_lock(&exports_lock);

	int rc = add_host(volume, host, error);

	fiber_unlock(&exports_lock);
	return rc;
}

static int remove_host(const char *volume, const char *host_nqn, struct pvfs_error *error)
{
	struct host_file file = { 0 };

	if (load_hosts(volume, &file, error))
		return error->code;

	struct host *entry = hosts_find(&file.hosts, host_nqn);

	if (!entry)
		return pvfs_fail(error, -ENOENT, "volume '%s' does not allow host %s", volume,
				 host_nqn);
	*entry = file.hosts.list[--file.hosts.count];
	if (hosts_save(file.serial, &file.hosts, error))
		return error->code;

	struct subsystem *subsystem = exports_find(volume);

	if (subsystem)
		subsystem_deny(subsystem, host_nqn);
	return 0;
}

static bool is_disconnecting(const char *volume, const char *host_nqn)
{
	const struct subsystem *subsystem = exports_find(volume);

	return subsystem && !spdk_nvmf_subsystem_host_allowed(subsystem->nvmf, host_nqn) &&
	       controllers_exist(subsystem->nvmf, host_nqn);
}

int access_deny(const char *volume, const char *host_nqn, struct pvfs_error *error)
{
	pvfs_wait_until_restored();
	fiber_lock(&exports_lock);

	int rc = remove_host(volume, host_nqn, error);

	fiber_unlock(&exports_lock);
	while (!rc && is_disconnecting(volume, host_nqn))
		waiter_wait_for(&(struct waiter){ 0 }, LOOK_EVERY_US);
	return rc;
}

static void write_export(const struct pvfs_volume_facts *volume, struct spdk_json_write_ctx *w)
{
	struct pvfs_error error;
	struct hosts hosts;
	int rc = hosts_load(volume->serial, &hosts, &error);
	const struct subsystem *subsystem = exports_find(volume->name);

	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "volume", volume->name);
	spdk_json_write_named_string_fmt(w, "nqn", NQN_PREFIX "%s", volume->name);
	spdk_json_write_named_bool(w, "online", subsystem);
	if (rc)
		spdk_json_write_named_string(w, "failure", error.text);
	spdk_json_write_named_array_begin(w, "hosts");
	for (size_t i = 0; !rc && i < hosts.count; i++) {
		const char *nqn = hosts.list[i].nqn;

		spdk_json_write_object_begin(w);
		spdk_json_write_named_string(w, "nqn", nqn);
		spdk_json_write_named_uint32(w, "connections",
					     subsystem ? subsystem_connections(subsystem, nqn) : 0);
		spdk_json_write_object_end(w);
	}
	spdk_json_write_array_end(w);
	if (subsystem) {
		spdk_json_write_named_object_begin(w, "reservation");
		reservation_write(&subsystem->reservation, w);
		spdk_json_write_object_end(w);
	}
	spdk_json_write_object_end(w);
}

void access_list(struct spdk_json_write_ctx *w)
{
	pvfs_wait_until_restored();

	struct pvfs_inventory *inventory = pvfs_inventory_get();

	for (unsigned int i = 0; inventory && i < inventory->volume_count; i++)
		write_export(&inventory->volumes[i], w);
	pvfs_inventory_put(inventory);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "leftovers.h"

#include "hosts.h"
#include "pvfs/inventory.h"
#include "reservation.h"
#include "spdk/log.h"

static struct pvfs_inventory *before;

/* Volumes keep their order, so the search begins where the last one ended. */
static bool has_volume(const struct pvfs_inventory *inventory, const char *serial, unsigned int *at)
{
	for (unsigned int tried = 0; tried < inventory->volume_count; tried++) {
		if (strcmp(inventory->volumes[(*at)++ % inventory->volume_count].serial, serial) ==
		    0)
			return true;
	}
	return false;
}

static bool has_pool(const struct pvfs_inventory *inventory, const char *name)
{
	for (unsigned int i = 0; i < inventory->pool_count; i++) {
		if (strcmp(inventory->pools[i].name, name) == 0)
			return true;
	}
	return false;
}

void leftovers_remove(void)
{
	struct pvfs_inventory *now = pvfs_inventory_get();
	struct pvfs_error error;
	unsigned int at = 0;

	for (unsigned int i = 0; now && before && now != before && i < before->volume_count; i++) {
		const struct pvfs_volume_facts *volume = &before->volumes[i];

		if (has_volume(now, volume->serial, &at) ||
		    (*volume->pool && !has_pool(now, volume->pool)))
			continue;
		if (hosts_forget(volume->serial, &error) ||
		    reservation_forget(volume->serial, &error))
			SPDK_WARNLOG("%s\n", error.text);
	}
	pvfs_inventory_put(before);
	before = now;
}

void leftovers_stop(void)
{
	pvfs_inventory_put(before);
	before = NULL;
}

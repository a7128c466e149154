/* SPDX-License-Identifier: BSD-3-Clause */
#include "leftovers.h"

#include "hosts.h"
#include "pvfs/census.h"
#include "reservation.h"
#include "spdk/log.h"

static struct pvfs_census *before;

/* Volumes keep their order, so the search begins where the last one ended. */
static bool has_volume(const struct pvfs_census *census, const char *serial, unsigned int *at)
{
	for (unsigned int tried = 0; tried < census->volume_count; tried++) {
		if (strcmp(census->volumes[(*at)++ % census->volume_count].serial, serial) == 0)
			return true;
	}
	return false;
}

static bool has_pool(const struct pvfs_census *census, const char *name)
{
	for (unsigned int i = 0; i < census->pool_count; i++) {
		if (strcmp(census->pools[i].name, name) == 0)
			return true;
	}
	return false;
}

void leftovers_remove(void)
{
	struct pvfs_census *now = pvfs_census_get();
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
	pvfs_census_put(before);
	before = now;
}

void leftovers_stop(void)
{
	pvfs_census_put(before);
	before = NULL;
}

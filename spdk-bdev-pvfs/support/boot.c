/* SPDX-License-Identifier: BSD-3-Clause */
#include "boot.h"

#include "spdk/file.h"

const char *boot_id(void)
{
	static char *id;

	if (!id && spdk_read_sysfs_attribute(&id, "/proc/sys/kernel/random/boot_id"))
		id = NULL;
	return id ?: "";
}

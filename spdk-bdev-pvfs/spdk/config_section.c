/* SPDX-License-Identifier: BSD-3-Clause */
#include "config_section.h"

#include "spdk/queue.h"
#include "spdk_internal/init.h"

void config_section_register(void (*write)(struct spdk_json_write_ctx *w))
{
	static struct spdk_subsystem subsystem = { .name = "pvfs" };
	static struct spdk_subsystem_depend after_bdevs = { .name = "pvfs", .depends_on = "bdev" };

	subsystem.write_config_json = write;
	spdk_add_subsystem(&subsystem);
	spdk_add_subsystem_depend(&after_bdevs);
}

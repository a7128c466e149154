/* SPDX-License-Identifier: BSD-3-Clause */
#include "health.h"

#include "layers/device/controller.h"
#include "records.h"
#include "support/clock.h"
#include "support/json_text.h"
#include "support/own_rpc.h"

/* Some drives pause their I/O to answer. */
#define READ_EVERY_NS UINT64_C(60000000000)

struct health {
	struct pvfs_drive_facts facts;
	uint64_t due_ns;
	bool in_use, known, reading;
	LIST_ENTRY(health) link;
};

static LIST_HEAD(, health) drives = LIST_HEAD_INITIALIZER(drives);

static bool read_number(const struct spdk_json_val *answer, const char *name, uint64_t *number)
{
	const struct spdk_json_val *value = json_member(answer, name);

	return value && spdk_json_decode_uint64(value, number) == 0;
}

static void read_log(void *argument)
{
	struct health *health = argument;
	struct pvfs_drive_facts *facts = &health->facts;

	/* SPDK loses a command that is sent during a reset. Its time-out then causes another. */
	if (!controller_is_enabled(facts->name)) {
		health->reading = false;
		return;
	}

	char *text = own_rpc_on("bdev_nvme_get_controller_health_info", facts->name);
	struct spdk_json_val *answer = json_text_parse(text);

	health->known = answer &&
			json_copy_string(json_member(answer, "model_number"), facts->model,
					 sizeof(facts->model)) &&
			json_copy_string(json_member(answer, "serial_number"), facts->serial,
					 sizeof(facts->serial)) &&
			read_number(answer, "percentage_used", &facts->used_percent) &&
			read_number(answer, "available_spare_percentage", &facts->spare_percent) &&
			read_number(answer, "temperature_celsius", &facts->celsius) &&
			read_number(answer, "media_errors", &facts->media_errors) &&
			read_number(answer, "critical_warning", &facts->critical_warning);
	health->reading = false;
	free(answer);
	free(text);
}

void health_watch(const struct pvfs_device *device)
{
	struct health *health;

	if (!device->is_nvme || !own_rpc_socket)
		return;
	LIST_FOREACH(health, &drives, link) {
		if (strcmp(health->facts.name, device->medium_name) == 0)
			break;
	}
	if (!health) {
		health = calloc(1, sizeof(*health));
		if (!health)
			return;
		memcpy(health->facts.name, device->medium_name, sizeof(health->facts.name));
		LIST_INSERT_HEAD(&drives, health, link);
	}
	health->in_use = true;
	if (!health->reading && clock_now_ns() >= health->due_ns) {
		health->due_ns = clock_now_ns() + READ_EVERY_NS;
		health->reading = fiber_start(read_log, health) == 0;
	}
}

unsigned int health_report(struct pvfs_drive_facts *facts)
{
	unsigned int count = 0;

	for (struct health *health = LIST_FIRST(&drives), *next; health; health = next) {
		next = LIST_NEXT(health, link);
		if (facts && health->in_use && health->known)
			facts[count++] = health->facts;
		if (health->in_use || health->reading) {
			health->in_use = false;
		} else {
			LIST_REMOVE(health, link);
			free(health);
		}
	}
	return count;
}

void health_stop(void)
{
	while (health_report(NULL), !LIST_EMPTY(&drives))
		waiter_wait_for(&(struct waiter){ 0 }, 1000);
}

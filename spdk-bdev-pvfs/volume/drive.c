/* SPDX-License-Identifier: BSD-3-Clause */
#include "drive.h"

#include "spdk/env.h"
#include "support/fiber.h"

/* Another program may have several threads on a core. */
#define SPARE_SEATS 32

struct drive {
	struct sched_device device;
	char name[PVFS_DEVICE_NAME_MAX + 1];
	LIST_HEAD(, flow) flows;
	LIST_ENTRY(drive) link;
	struct waiter unregistered;
	struct sched_seat seats[];
};

struct flow {
	struct sched_flow flow;
	_Atomic(struct ranks *) ranks;
	struct drive *drive;
	unsigned int references;
	LIST_ENTRY(flow) link;
	struct waiter unregistered;
};

static LIST_HEAD(, drive) drives = LIST_HEAD_INITIALIZER(drives);

unsigned int drive_seats(void)
{
	return spdk_env_get_core_count() + SPARE_SEATS;
}

static void close_drive_channel(void *drive, void *context)
{
	struct drive_channel *channel = context;

	spdk_poller_unregister(&channel->poller);
	sched_lane_close(&channel->lane);
}

static int open_drive_channel(void *drive, void *context)
{
	struct drive_channel *channel = context;

	return sched_lane_open(&channel->lane, &((struct drive *)drive)->device) ? 0 : -EMFILE;
}

static int open_flow_channel(void *io_device, void *context)
{
	struct flow_channel *channel = context;
	struct flow *flow = io_device;

	channel->ranks = &flow->ranks;
	channel->drive = spdk_get_io_channel(flow->drive);
	if (!channel->drive)
		return -ENOMEM;
	sched_queue_init(&channel->queue, spdk_io_channel_get_ctx(channel->drive), &flow->flow);
	return 0;
}

static void close_flow_channel(void *flow, void *context)
{
	struct flow_channel *channel = context;

	if (channel->rank_lane) {
		spdk_poller_unregister(&channel->rank_lane->poller);
		sched_lane_close(&channel->rank_lane->lane);
		free(channel->rank_lane);
	}
	spdk_put_io_channel(channel->drive);
}

static struct drive *find_or_add_drive(const char *name)
{
	unsigned int seats = drive_seats();
	size_t size = sizeof(struct drive) + seats * sizeof(struct sched_seat);
	struct drive *drive;

	LIST_FOREACH(drive, &drives, link) {
		if (strcmp(drive->name, name) == 0)
			return drive;
	}
	drive = aligned_alloc(_Alignof(struct drive), size);
	if (!drive)
		return NULL;
	memset(drive, 0, size);
	snprintf(drive->name, sizeof(drive->name), "%s", name);
	sched_device_init(&drive->device, drive->seats, seats);
	LIST_INSERT_HEAD(&drives, drive, link);
	spdk_io_device_register(drive, open_drive_channel, close_drive_channel,
				sizeof(struct drive_channel), "pvfs_drive");
	return drive;
}

struct flow *flow_get(const char *drive_name, struct sched_vm *vm, struct pvfs_error *error)
{
	struct flow *new = calloc(1, sizeof(*new)), *flow;
	struct drive *drive = new ? find_or_add_drive(drive_name) : NULL;

	if (!drive) {
		free(new);
		pvfs_fail(error, -ENOMEM, "out of memory");
		return NULL;
	}
	LIST_FOREACH(flow, &drive->flows, link) {
		if (flow->flow.vm == vm) {
			free(new);
			flow->references++;
			return flow;
		}
	}
	new->flow.vm = vm;
	new->drive = drive;
	new->references = 1;
	LIST_INSERT_HEAD(&drive->flows, new, link);
	spdk_io_device_register(new, open_flow_channel, close_flow_channel,
				sizeof(struct flow_channel), "pvfs_flow");
	return new;
}

static void flow_unregistered(void *flow)
{
	waiter_done(&((struct flow *)flow)->unregistered, 0);
}

static void drive_unregistered(void *drive)
{
	waiter_done(&((struct drive *)drive)->unregistered, 0);
}

void flow_put(struct flow *flow)
{
	struct drive *drive = flow->drive;

	if (--flow->references)
		return;
	LIST_REMOVE(flow, link);

	bool last = LIST_EMPTY(&drive->flows);

	if (last)
		LIST_REMOVE(drive, link);
	spdk_io_device_unregister(flow, flow_unregistered);
	waiter_wait(&flow->unregistered);
	free(flow->ranks);
	free(flow);
	if (last) {
		spdk_io_device_unregister(drive, drive_unregistered);
		waiter_wait(&drive->unregistered);
		free(drive);
	}
}

const char *flow_drive_name(const struct flow *flow)
{
	return flow->drive->name;
}

uint64_t flow_bound(const struct flow *flow)
{
	return flow->drive->device.classes[flow->flow.vm->priority].bound;
}

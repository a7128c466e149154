/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* The queues of one virtio device, and which of them each vCPU uses. */
#ifndef PVFS_RING_DEVICE_H
#define PVFS_RING_DEVICE_H

#include "queue.h"

struct pvfs_device {
	struct virtio_device *vdev; /* its `priv` points here; not for use once it is removed */
	struct pvfs_queue *queues;
	unsigned int queue_count;
	unsigned int reserved; /* so many come first, and are no vCPU's own */
	u16 *queue_of_cpu;
};

#define pvfs_for_each_queue(queue, device)                                                         \
	for (struct pvfs_queue *queue = (device)->queues;                                          \
	     queue < (device)->queues + (device)->queue_count; queue++)

/*
 * `device` is zeroed but for `reserved`. Of the `offered` queues that follow those, each vCPU gets
 * at most one. pvfs_device_destroy() is due after a failure too.
 */
int pvfs_device_init(struct pvfs_device *device, struct virtio_device *vdev, unsigned int offered,
		     const struct pvfs_queue_ops *ops, unsigned int segments);
void pvfs_device_destroy(struct pvfs_device *device);

/* For a driver's validate(). */
void pvfs_device_limit_features(struct virtio_device *vdev);

int pvfs_device_start(struct pvfs_device *device);

/* Resets the device, and fails all that is pending. It may be stopped already. */
void pvfs_device_stop(struct pvfs_device *device);

unsigned long pvfs_device_counter(const struct pvfs_device *device, enum pvfs_counter counter);

/* Another vCPU's queue would not do: its interrupt stops when that vCPU goes offline. */
static inline struct pvfs_queue *pvfs_this_vcpus_queue(const struct pvfs_device *device)
{
	return &device->queues[device->queue_of_cpu[raw_smp_processor_id()]];
}

#endif

// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
#include "device.h"

#include <linux/interrupt.h>
#include <linux/slab.h>
#include <linux/virtio_config.h>

static void on_interrupt(struct virtqueue *vq)
{
	struct pvfs_device *device = vq->vdev->priv;

	pvfs_queue_interrupt(&device->queues[vq->index]);
}

/* A vCPU uses the queue whose interrupt comes to it. */
static void map_cpus(struct pvfs_device *device)
{
	struct virtio_device *vdev = device->vdev;
	unsigned int first = device->reserved;
	int cpu;

	for_each_possible_cpu(cpu)
		device->queue_of_cpu[cpu] = first + cpu % (device->queue_count - first);

	for (unsigned int i = first; i < device->queue_count && vdev->config->get_vq_affinity;
	     i++) {
		const struct cpumask *cpus = vdev->config->get_vq_affinity(vdev, i);

		if (!cpus)
			break;
		for_each_cpu(cpu, cpus)
			device->queue_of_cpu[cpu] = i;
	}
}

/* `wanted` and `vqs` are room to work in, with an entry for each queue. */
static int start_queues(struct pvfs_device *device, struct virtqueue_info *wanted,
			struct virtqueue **vqs)
{
	struct irq_affinity spread = { .pre_vectors = device->reserved };
	unsigned int count = device->queue_count;
	int err;

	for (unsigned int i = 0; i < count; i++)
		wanted[i] = (struct virtqueue_info){ device->queues[i].name, on_interrupt };

	err = virtio_find_vqs(device->vdev, count, vqs, wanted, &spread);
	if (err)
		return err;
	for (unsigned int i = 0; i < count; i++)
		virtqueue_disable_cb(vqs[i]);
	map_cpus(device);
	virtio_device_ready(device->vdev);
	for (unsigned int i = 0; i < count; i++)
		pvfs_queue_start(&device->queues[i], vqs[i]);
	return 0;
}

int pvfs_device_start(struct pvfs_device *device)
{
	struct virtqueue_info *wanted = kcalloc(device->queue_count, sizeof(*wanted), GFP_KERNEL);
	struct virtqueue **vqs = kcalloc(device->queue_count, sizeof(*vqs), GFP_KERNEL);
	int err = wanted && vqs ? start_queues(device, wanted, vqs) : -ENOMEM;

	kfree(wanted);
	kfree(vqs);
	return err;
}

void pvfs_device_stop(struct pvfs_device *device)
{
	struct virtio_device *vdev = device->vdev;

	/* A PCI device that has vanished reads as all ones, and its reset would never end. */
	if (vdev->config->get_status(vdev) != U8_MAX)
		virtio_reset_device(vdev);
	if (!device->queues[0].vq)
		return;
	pvfs_for_each_queue(queue, device)
		pvfs_queue_stop(queue);
	pvfs_for_each_queue(queue, device)
		pvfs_queue_forget(queue);
	synchronize_rcu();
	vdev->config->del_vqs(vdev);
}

/*
 * Polling reads a split ring's index, which must count each answer. Only the ring's flag turns
 * interrupts off for good.
 */
void pvfs_device_limit_features(struct virtio_device *vdev)
{
	__virtio_clear_bit(vdev, VIRTIO_F_RING_PACKED);
	__virtio_clear_bit(vdev, VIRTIO_F_IN_ORDER);
	__virtio_clear_bit(vdev, VIRTIO_RING_F_EVENT_IDX);
}

unsigned long pvfs_device_counter(const struct pvfs_device *device, enum pvfs_counter counter)
{
	unsigned long sum = 0;

	pvfs_for_each_queue(queue, device)
		sum += READ_ONCE(queue->counters[counter]);
	return sum;
}

int pvfs_device_init(struct pvfs_device *device, struct virtio_device *vdev, unsigned int offered,
		     const struct pvfs_queue_ops *ops, unsigned int segments)
{
	unsigned int count = device->reserved + clamp(offered, 1U, nr_cpu_ids);

	device->vdev = vdev;
	vdev->priv = device;
	device->queue_of_cpu = kcalloc(nr_cpu_ids, sizeof(*device->queue_of_cpu), GFP_KERNEL);
	device->queues = kvcalloc(count, sizeof(*device->queues), GFP_KERNEL);
	if (!device->queue_of_cpu || !device->queues)
		return -ENOMEM;
	device->queue_count = count;

	for (unsigned int i = 0; i < count; i++) {
		struct pvfs_queue *queue = &device->queues[i];

		snprintf(queue->name, sizeof(queue->name), "req.%u", i);
		queue->scratch = kmalloc_array(segments, sizeof(*queue->scratch), GFP_KERNEL);
		if (!queue->scratch || pvfs_queue_init(queue, ops))
			return -ENOMEM;
		sg_init_table(queue->scratch, segments);
	}
	return 0;
}

void pvfs_device_destroy(struct pvfs_device *device)
{
	pvfs_for_each_queue(queue, device) {
		pvfs_queue_destroy(queue);
		kfree(queue->scratch);
	}
	kvfree(device->queues);
	kfree(device->queue_of_cpu);
}

// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Taking pvfs volumes from the virtio bus, and leaving every other disk to virtio_blk. */
#include <linux/blk-mq.h>
#include <linux/interrupt.h>
#include <linux/module.h>
#include <linux/virtio_config.h>

#include "disk.h"

#define SERIAL_PREFIX "pvfs-"

/* Header, one buffer and status. */
#define MIN_RING_SIZE 3

static bool unloading;

static void on_interrupt(struct virtqueue *vq)
{
	struct pvfs_disk *disk = vq->vdev->priv;

	pvfs_queue_interrupt(&disk->queues[vq->index].queue);
}

/* A vCPU uses the queue whose interrupt comes to it. */
static void map_cpus(struct pvfs_disk *disk)
{
	struct virtio_device *vdev = disk->vdev;
	int cpu;

	for_each_possible_cpu(cpu)
		disk->queue_of_cpu[cpu] = cpu % disk->queue_count;

	for (unsigned int i = 0; i < disk->queue_count && vdev->config->get_vq_affinity; i++) {
		const struct cpumask *cpus = vdev->config->get_vq_affinity(vdev, i);

		if (!cpus)
			break;
		for_each_cpu(cpu, cpus)
			disk->queue_of_cpu[cpu] = i;
	}
}

static int start_device(struct pvfs_disk *disk)
{
	unsigned int count = disk->queue_count;
	struct virtqueue_info *wanted __free(kfree) = kcalloc(count, sizeof(*wanted), GFP_KERNEL);
	struct virtqueue **vqs __free(kfree) = kcalloc(count, sizeof(*vqs), GFP_KERNEL);
	struct irq_affinity spread = {};
	int err;

	if (!wanted || !vqs)
		return -ENOMEM;
	for (unsigned int i = 0; i < count; i++)
		wanted[i] = (struct virtqueue_info){ disk->queues[i].name, on_interrupt };

	err = virtio_find_vqs(disk->vdev, count, vqs, wanted, &spread);
	if (err)
		return err;
	for (unsigned int i = 0; i < count; i++)
		virtqueue_disable_cb(vqs[i]);
	map_cpus(disk);
	virtio_device_ready(disk->vdev);
	for (unsigned int i = 0; i < count; i++)
		pvfs_queue_start(&disk->queues[i].queue, vqs[i]);
	return 0;
}

static void stop_device(struct pvfs_disk *disk)
{
	struct virtio_device *vdev = disk->vdev;

	/* A PCI device that has vanished reads as all ones, and its reset would never end. */
	if (vdev->config->get_status(vdev) != U8_MAX)
		virtio_reset_device(vdev);
	/* After a resume that failed, there are no queues. */
	if (!disk->queues[0].queue.vq)
		return;
	for (unsigned int i = 0; i < disk->queue_count; i++)
		pvfs_queue_stop(&disk->queues[i].queue);
	for (unsigned int i = 0; i < disk->queue_count; i++)
		pvfs_queue_forget(&disk->queues[i].queue);
	synchronize_rcu();
	vdev->config->del_vqs(vdev);
}

static void set_depths(struct pvfs_disk *disk, unsigned int depth)
{
	for (unsigned int i = 0; i < disk->queue_count; i++)
		pvfs_queue_set_depth(&disk->queues[i].queue, depth);
}

void pvfs_disk_free(struct pvfs_disk *disk)
{
	for (unsigned int i = 0; i < disk->queue_count; i++)
		pvfs_queue_destroy(&disk->queues[i].queue);
	mempool_exit(&disk->requests);
	kfree(disk->queue_of_cpu);
	kvfree(disk);
}

static struct pvfs_disk *allocate_disk(struct virtio_device *vdev)
{
	struct pvfs_disk *disk;
	u16 count = 1;

	virtio_cread_feature(vdev, VIRTIO_BLK_F_MQ, struct virtio_blk_config, num_queues, &count);
	count = clamp_t(unsigned int, count, 1, nr_cpu_ids);

	disk = kvzalloc(struct_size(disk, queues, count), GFP_KERNEL);
	if (!disk)
		return NULL;
	disk->vdev = vdev;
	disk->queue_count = count;
	disk->queue_of_cpu = kcalloc(nr_cpu_ids, sizeof(*disk->queue_of_cpu), GFP_KERNEL);

	int err = disk->queue_of_cpu ? pvfs_requests_init(disk) : -ENOMEM;

	for (unsigned int i = 0; i < count && !err; i++) {
		snprintf(disk->queues[i].name, sizeof(disk->queues[i].name), "req.%u", i);
		sg_init_table(disk->queues[i].data, PVFS_MAX_SEGMENTS);
		err = pvfs_queue_init(&disk->queues[i].queue, &pvfs_block_queue_ops);
	}
	if (err) {
		pvfs_disk_free(disk);
		return NULL;
	}
	return disk;
}

/* The bus marks a device FAILED after a refusal, and would hand it to the next driver so. */
static void make_pristine(void *argument)
{
	struct virtio_device *vdev = argument;

	virtio_reset_device(vdev);
	virtio_add_status(vdev, VIRTIO_CONFIG_S_ACKNOWLEDGE);
}

/* Every pvfs volume offers these. Most other disks do not, and are declined without a request. */
static int validate(struct virtio_device *vdev)
{
	static const unsigned int needed[] = { VIRTIO_F_VERSION_1, VIRTIO_BLK_F_SIZE_MAX,
					       VIRTIO_BLK_F_SEG_MAX, VIRTIO_BLK_F_BLK_SIZE,
					       VIRTIO_BLK_F_FLUSH };
	int err = devm_add_action(&vdev->dev, make_pristine, vdev);

	if (err)
		return err;
	for (size_t i = 0; i < ARRAY_SIZE(needed); i++) {
		if (!virtio_has_feature(vdev, needed[i]))
			return -ENODEV;
	}
	/* Polling reads a split ring's index, and only its flag turns interrupts off for good. */
	__virtio_clear_bit(vdev, VIRTIO_F_RING_PACKED);
	__virtio_clear_bit(vdev, VIRTIO_RING_F_EVENT_IDX);
	return READ_ONCE(unloading) ? -ENODEV : 0;
}

static int identify(struct pvfs_disk *disk, struct completion *answered)
{
	for (unsigned int i = 0; i < disk->queue_count; i++) {
		if (disk->queues[i].queue.depth < MIN_RING_SIZE)
			return -ENODEV;
	}
	if (pvfs_read_serial(disk, answered)) {
		dev_warn(&disk->vdev->dev, "no answer about its serial: left to virtio_blk\n");
		return -ENODEV;
	}
	return str_has_prefix(disk->serial, SERIAL_PREFIX) ? 0 : -ENODEV;
}

static int probe(struct virtio_device *vdev)
{
	struct pvfs_disk *disk = allocate_disk(vdev);
	DECLARE_COMPLETION_ONSTACK(answered);
	int err;

	if (!disk)
		return -ENOMEM;
	vdev->priv = disk;

	err = start_device(disk);
	if (err)
		goto free_disk;
	err = identify(disk, &answered) ?: pvfs_disk_add(disk);
	if (!err) {
		devm_remove_action(&vdev->dev, make_pristine, vdev);
		return 0;
	}
	stop_device(disk);
free_disk:
	pvfs_disk_free(disk);
	return err;
}

static void remove(struct virtio_device *vdev)
{
	struct pvfs_disk *disk = vdev->priv;
	struct virtqueue *vq = disk->queues[0].queue.vq;

	cancel_work_sync(&disk->resize_work);
	/* A device that has vanished answers nothing, so its requests fail before any wait. */
	if (!vq || virtqueue_is_broken(vq)) {
		stop_device(disk);
		blk_mark_disk_dead(disk->gendisk);
	}
	/* This writes back what file systems hold, and waits for every request. */
	del_gendisk(disk->gendisk);
	stop_device(disk);
	put_disk(disk->gendisk);
}

static void config_changed(struct virtio_device *vdev)
{
	struct pvfs_disk *disk = vdev->priv;

	schedule_work(&disk->resize_work);
}

static int freeze(struct virtio_device *vdev)
{
	struct pvfs_disk *disk = vdev->priv;

	/* A freeze drains the disk, but belongs to its task, and another one may restore. */
	blk_mq_freeze_queue(disk->gendisk->queue);
	set_depths(disk, 0);
	blk_mq_unfreeze_queue(disk->gendisk->queue);
	flush_work(&disk->resize_work);
	stop_device(disk);
	return 0;
}

static int restore(struct virtio_device *vdev)
{
	struct pvfs_disk *disk = vdev->priv;
	int err = start_device(disk);

	/* Those who wait then fail. */
	if (err)
		set_depths(disk, 1);
	return err;
}

static const struct virtio_device_id ids[] = { { VIRTIO_ID_BLOCK, VIRTIO_DEV_ANY_ID }, {} };
MODULE_DEVICE_TABLE(virtio, ids);

static const unsigned int features[] = {
	VIRTIO_BLK_F_SIZE_MAX, VIRTIO_BLK_F_SEG_MAX, VIRTIO_BLK_F_RO,
	VIRTIO_BLK_F_BLK_SIZE, VIRTIO_BLK_F_FLUSH,   VIRTIO_BLK_F_TOPOLOGY,
	VIRTIO_BLK_F_MQ,       VIRTIO_BLK_F_DISCARD, VIRTIO_BLK_F_WRITE_ZEROES,
};

static struct virtio_driver driver = {
	.driver.name = "pvfs",
	.id_table = ids,
	.feature_table = features,
	.feature_table_size = ARRAY_SIZE(features),
	.validate = validate,
	.probe = probe,
	.remove = remove,
	.config_changed = config_changed,
	.freeze = freeze,
	.restore = restore,
};

int __init pvfs_block_init(void)
{
	return register_virtio_driver(&driver);
}

void pvfs_block_exit(void)
{
	struct device *dev;

	/* Probed again, each volume is declined here and goes to virtio_blk. */
	WRITE_ONCE(unloading, true);
	while ((dev = driver_find_next_device(&driver.driver, NULL))) {
		if (device_reprobe(dev))
			dev_warn(dev, "could not be handed to another driver\n");
		put_device(dev);
	}
	unregister_virtio_driver(&driver);
}

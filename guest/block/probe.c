// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Taking pvfs volumes from the virtio bus, and leaving every other disk to virtio_blk. */
#include <linux/module.h>
#include <linux/virtio_config.h>
#include <linux/virtio_ids.h>

#include "request.h"

#define SERIAL_PREFIX "pvfs-"

/* Header, one buffer and status. */
#define MIN_RING_SIZE 3

static bool unloading;

static struct pvfs_disk *disk_of(struct virtio_device *vdev)
{
	return container_of(vdev->priv, struct pvfs_disk, device);
}

static void set_depths(struct pvfs_disk *disk, unsigned int depth)
{
	pvfs_for_each_queue(queue, &disk->device)
		pvfs_queue_set_depth(queue, depth);
}

static struct pvfs_disk *allocate_disk(struct virtio_device *vdev)
{
	struct pvfs_disk *disk;
	u16 count = 1;

	virtio_cread_feature(vdev, VIRTIO_BLK_F_MQ, struct virtio_blk_config, num_queues, &count);
	disk = kzalloc(sizeof(*disk), GFP_KERNEL);
	if (!disk)
		return NULL;
	if (pvfs_device_init(&disk->device, vdev, count, &pvfs_block_queue_ops,
			     PVFS_MAX_SEGMENTS) ||
	    pvfs_requests_init(disk)) {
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
	pvfs_device_limit_features(vdev);
	return READ_ONCE(unloading) ? -ENODEV : 0;
}

static int identify(struct pvfs_disk *disk, struct completion *answered)
{
	pvfs_for_each_queue(queue, &disk->device) {
		if (queue->depth < MIN_RING_SIZE)
			return -ENODEV;
	}
	if (pvfs_read_serial(disk, answered)) {
		dev_warn(&disk->device.vdev->dev,
			 "no answer about its serial: left to virtio_blk\n");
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

	err = pvfs_device_start(&disk->device);
	if (err)
		goto free_disk;
	err = identify(disk, &answered);
	if (!err)
		err = pvfs_disk_add(disk);
	if (!err) {
		devm_remove_action(&vdev->dev, make_pristine, vdev);
		return 0;
	}
	pvfs_device_stop(&disk->device);
free_disk:
	pvfs_disk_free(disk);
	return err;
}

static void remove(struct virtio_device *vdev)
{
	struct pvfs_disk *disk = disk_of(vdev);
	struct virtqueue *vq = disk->device.queues[0].vq;

	cancel_work_sync(&disk->resize_work);
	/* A device that has vanished answers nothing, so its requests fail before any wait. */
	if (!vq || virtqueue_is_broken(vq)) {
		pvfs_device_stop(&disk->device);
		blk_mark_disk_dead(disk->gendisk);
	}
	pvfs_disk_delete(disk);
	pvfs_device_stop(&disk->device);
	put_disk(disk->gendisk);
}

static void config_changed(struct virtio_device *vdev)
{
	struct pvfs_disk *disk = disk_of(vdev);

	schedule_work(&disk->resize_work);
}

static int freeze(struct virtio_device *vdev)
{
	struct pvfs_disk *disk = disk_of(vdev);

	/* A freeze drains the disk, but belongs to its task, and another one may restore. */
	unsigned int memflags = blk_mq_freeze_queue(disk->gendisk->queue);

	set_depths(disk, 0);
	blk_mq_unfreeze_queue(disk->gendisk->queue, memflags);
	flush_work(&disk->resize_work);
	pvfs_device_stop(&disk->device);
	return 0;
}

static int restore(struct virtio_device *vdev)
{
	struct pvfs_disk *disk = disk_of(vdev);
	int err = pvfs_device_start(&disk->device);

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
	int err = pvfs_major_register();

	if (err)
		return err;
	err = register_virtio_driver(&driver);
	if (err)
		pvfs_major_unregister();
	return err;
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
	pvfs_major_unregister();
}

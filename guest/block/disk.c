// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* The disk that the rest of the kernel sees: its name, limits, size and sysfs files. */
#include "disk.h"

#include <linux/hdreg.h>
#include <linux/idr.h>
#include <linux/virtio_config.h>

#include "protocol/pvfs_blk.h"
#include "submit.h"

#define MAX_REQUEST_BYTES SZ_1M
#define MAX_DISKS (26 + 26 * 26)
#define MINORS_PER_DISK 16

/*
 * LVM and parted look a disk's major up in /proc/devices, and go by its name there. LVM ignores
 * disks of a name that it does not know, and sees no partitions on one without a major of its own.
 */
#define MAJOR_NAME "virtblk"

static DEFINE_IDA(indices);
static int major;

int __init pvfs_major_register(void)
{
	major = register_blkdev(0, MAJOR_NAME);
	return min(major, 0);
}

void pvfs_major_unregister(void)
{
	flush_deleted_disks();
	unregister_blkdev(major, MAJOR_NAME);
}

void pvfs_disk_free(struct pvfs_disk *disk)
{
	pvfs_device_destroy(&disk->device);
	mempool_exit(&disk->requests);
	kfree(disk);
}

static void free_disk(struct gendisk *gendisk)
{
	struct pvfs_disk *disk = gendisk->private_data;

	ida_free(&indices, disk->index);
	pvfs_disk_free(disk);
}

/* Partitioning tools still ask. */
static int get_geometry(getgeo_disk_t *disk, struct hd_geometry *geometry)
{
	geometry->heads = 64;
	geometry->sectors = 32;
	geometry->cylinders =
		min_t(sector_t, get_capacity(getgeo_gendisk(disk)) / (64 * 32), U16_MAX);
	return 0;
}

static const struct block_device_operations operations = {
	POLL_BIO_OPERATION(pvfs_poll_bio), FREE_DISK_OPERATION(free_disk), .owner = THIS_MODULE,
	.submit_bio = pvfs_submit_bio,	   .getgeo = get_geometry,
};

static ssize_t serial_show(struct device *dev, struct device_attribute *attribute, char *page)
{
	const struct pvfs_disk *disk = dev_to_disk(dev)->private_data;

	return sysfs_emit(page, "%s", disk->serial);
}
static DEVICE_ATTR_RO(serial);

/* A volume always has a write cache, and a guest cannot turn it off. */
static ssize_t cache_type_show(struct device *dev, struct device_attribute *attribute, char *page)
{
	return sysfs_emit(page, "write back\n");
}
static DEVICE_ATTR_RO(cache_type);

static ssize_t show_counter(struct device *dev, enum pvfs_counter counter, char *page)
{
	const struct pvfs_disk *disk = dev_to_disk(dev)->private_data;

	return sysfs_emit(page, "%lu\n", pvfs_device_counter(&disk->device, counter));
}

#define COUNTER_FILE(name, counter)                                                                \
	static ssize_t name##_show(struct device *dev, struct device_attribute *attribute,         \
				   char *page)                                                     \
	{                                                                                          \
		return show_counter(dev, counter, page);                                           \
	}                                                                                          \
	static DEVICE_ATTR_RO(name)

COUNTER_FILE(kicks, PVFS_KICKS);
COUNTER_FILE(interrupts, PVFS_INTERRUPTS);
COUNTER_FILE(fallbacks_busy, PVFS_FALLBACKS_BUSY);
COUNTER_FILE(fallbacks_late, PVFS_FALLBACKS_LATE);

static struct attribute *identity_files[] = { &dev_attr_serial.attr, &dev_attr_cache_type.attr,
					      NULL };
static struct attribute *counter_files[] = {
	&dev_attr_kicks.attr,
	&dev_attr_interrupts.attr,
	&dev_attr_fallbacks_busy.attr,
	&dev_attr_fallbacks_late.attr,
	NULL,
};

static const struct attribute_group identity_group = { .attrs = identity_files };
static const struct attribute_group counter_group = { .name = "pvfs", .attrs = counter_files };
static const struct attribute_group *groups[] = { &identity_group, &counter_group, NULL };

/* A member of the config space, or 0 if its feature was not offered. */
#define config_of(vdev, feature, type, member)                                                     \
	({                                                                                         \
		type value = 0;                                                                    \
		virtio_cread_feature(vdev, feature, struct virtio_blk_config, member, &value);     \
		value;                                                                             \
	})

static struct queue_limits read_limits(const struct pvfs_disk *disk)
{
	struct virtio_device *vdev = disk->device.vdev;
	u32 block_size = config_of(vdev, VIRTIO_BLK_F_BLK_SIZE, u32, blk_size);
	u32 exponent = config_of(vdev, VIRTIO_BLK_F_TOPOLOGY, u8, physical_block_exp);
	u32 segments =
		min_t(u32, config_of(vdev, VIRTIO_BLK_F_SEG_MAX, u32, seg_max), PVFS_MAX_SEGMENTS);
	size_t bytes = min_t(size_t, config_of(vdev, VIRTIO_BLK_F_SIZE_MAX, u32, size_max),
			     min_t(size_t, virtio_max_dma_size(vdev), MAX_REQUEST_BYTES));

	/* Any one request must fit its ring, even when there is no memory for an indirect table. */
	pvfs_for_each_queue(queue, &disk->device)
		segments = min(segments, queue->depth - 2);

	return (struct queue_limits){
		.logical_block_size = block_size,
		.physical_block_size = block_size << min(exponent, 16U),
		.io_min = block_size * config_of(vdev, VIRTIO_BLK_F_TOPOLOGY, u16, min_io_size),
		.max_segments = segments,
		.max_segment_size = bytes,
		.max_hw_sectors = bytes >> SECTOR_SHIFT,
		.max_hw_discard_sectors =
			config_of(vdev, VIRTIO_BLK_F_DISCARD, u32, max_discard_sectors),
		.discard_granularity =
			config_of(vdev, VIRTIO_BLK_F_DISCARD, u32, discard_sector_alignment)
			<< SECTOR_SHIFT,
		.max_write_zeroes_sectors =
			config_of(vdev, VIRTIO_BLK_F_WRITE_ZEROES, u32, max_write_zeroes_sectors),
	};
}

static u64 read_capacity(struct virtio_device *vdev)
{
	u64 sectors;

	virtio_cread(vdev, struct virtio_blk_config, capacity, &sectors);
	return sectors;
}

static void resize(struct work_struct *work)
{
	struct pvfs_disk *disk = container_of(work, struct pvfs_disk, resize_work);

	set_capacity_and_notify(disk->gendisk, read_capacity(disk->device.vdev));
}

/*
 * vdpvfsa to vdpvfszz. udev's own rules for vd* then give the disk the same links as under
 * virtio_blk, in any initramfs too, and virtio_blk's names never grow long enough to collide.
 */
static void set_name(struct gendisk *gendisk, int index)
{
	if (index < 26)
		snprintf(gendisk->disk_name, DISK_NAME_LEN, "vdpvfs%c", 'a' + index);
	else
		snprintf(gendisk->disk_name, DISK_NAME_LEN, "vdpvfs%c%c", 'a' + index / 26 - 1,
			 'a' + index % 26);
}

int pvfs_disk_add(struct pvfs_disk *disk)
{
	struct queue_limits limits = read_limits(disk);
	struct virtio_device *vdev = disk->device.vdev;
	struct gendisk *gendisk;
	int err;

	disk->index = ida_alloc_max(&indices, MAX_DISKS - 1, GFP_KERNEL);
	if (disk->index < 0)
		return disk->index;

	gendisk = alloc_bio_disk(&limits, dev_to_node(&vdev->dev));
	if (IS_ERR(gendisk)) {
		err = PTR_ERR(gendisk);
		goto free_index;
	}
	disk->gendisk = gendisk;
	disk->has_flushed_writes =
		virtio_cread8(vdev, PVFS_BLK_CONFIG_OFFSET) & PVFS_BLK_HAS_FLUSHED_WRITES;
	gendisk->private_data = disk;
	gendisk->fops = &operations;
	gendisk->major = major;
	gendisk->first_minor = disk->index * MINORS_PER_DISK;
	gendisk->minors = MINORS_PER_DISK;
	set_name(gendisk, disk->index);
	set_capacity(gendisk, read_capacity(vdev));
	set_disk_ro(gendisk, virtio_has_feature(vdev, VIRTIO_BLK_F_RO));
	INIT_WORK(&disk->resize_work, resize);

	err = add_bio_disk(&vdev->dev, gendisk, groups);
	if (err)
		goto free_index;
	dev_info(&vdev->dev, "%s is volume %s: %llu sectors, %u queues\n", gendisk->disk_name,
		 disk->serial, get_capacity(gendisk), disk->device.queue_count);
	return 0;

free_index:
	ida_free(&indices, disk->index);
	return err;
}

void pvfs_disk_delete(struct pvfs_disk *disk)
{
	delete_bio_disk(disk->gendisk, free_disk);
}

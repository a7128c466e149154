// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* A disk's life, which almost every kernel arranges differently. */
#include "block.h"

#ifdef HAVE_QUEUE_FEATURES
struct gendisk *alloc_bio_disk(struct queue_limits *limits, int node)
{
	limits->features = BLK_FEAT_WRITE_CACHE | BLK_FEAT_FUA | BLK_FEAT_IO_STAT |
			   BLK_FEAT_NOWAIT | BLK_FEAT_POLL;
	return blk_alloc_disk(limits, node);
}
#else

#ifdef HAVE_ALLOC_DISK_WITH_LIMITS
#define alloc_limited_disk blk_alloc_disk
#else

#ifdef HAVE_ALLOC_DISK_ON_NODE
#define alloc_disk_and_queue blk_alloc_disk
#else
static struct gendisk *alloc_disk_and_queue(int node)
{
	struct request_queue *queue = blk_alloc_queue(node);
	struct gendisk *gendisk;

	if (!queue)
		return NULL;
	gendisk = alloc_disk_node(0, node);
	if (!gendisk) {
		blk_cleanup_queue(queue);
		return NULL;
	}
	gendisk->queue = queue;
	return gendisk;
}
#endif

static struct gendisk *alloc_limited_disk(const struct queue_limits *limits, int node)
{
	unsigned int block_size = limits->logical_block_size;
	struct request_queue *queue;
	struct gendisk *gendisk;

	/* Later kernels check these themselves. */
	if (block_size < SECTOR_SIZE || block_size > PAGE_SIZE || !is_power_of_2(block_size) ||
	    limits->max_segment_size < PAGE_SIZE || !limits->max_segments)
		return ERR_PTR(-EINVAL);
	gendisk = alloc_disk_and_queue(node);
	if (!gendisk)
		return ERR_PTR(-ENOMEM);

	queue = gendisk->queue;
	blk_queue_logical_block_size(queue, block_size);
	blk_queue_physical_block_size(queue, limits->physical_block_size);
	blk_queue_io_min(queue, limits->io_min);
	blk_queue_max_segments(queue, limits->max_segments);
	blk_queue_max_segment_size(queue, limits->max_segment_size);
	blk_queue_max_hw_sectors(queue, limits->max_hw_sectors);
	blk_queue_max_discard_sectors(queue, limits->max_hw_discard_sectors);
	blk_queue_max_write_zeroes_sectors(queue, limits->max_write_zeroes_sectors);
	queue->limits.discard_granularity = max(limits->discard_granularity, block_size);
#ifdef QUEUE_FLAG_DISCARD
	if (limits->max_hw_discard_sectors)
		blk_queue_flag_set(QUEUE_FLAG_DISCARD, queue);
#endif
	return gendisk;
}
#endif

struct gendisk *alloc_bio_disk(struct queue_limits *limits, int node)
{
	struct gendisk *gendisk = alloc_limited_disk(limits, node);

	if (IS_ERR(gendisk))
		return gendisk;
	blk_queue_write_cache(gendisk->queue, true, true);
	blk_queue_flag_set(QUEUE_FLAG_NONROT, gendisk->queue);
	blk_queue_flag_set(QUEUE_FLAG_IO_STAT, gendisk->queue);
	blk_queue_flag_set(QUEUE_FLAG_NOWAIT, gendisk->queue);
#ifdef HAVE_POLL_BIO
	blk_queue_flag_set(QUEUE_FLAG_POLL, gendisk->queue);
#endif
#ifdef GENHD_FL_EXT_DEVT
	gendisk->flags |= GENHD_FL_EXT_DEVT; /* for partitions beyond its minors */
#endif
	return gendisk;
}
#endif

#ifndef HAVE_CLEANUP_QUEUE
#define blk_cleanup_queue(queue) ((void)(queue))
#endif

#ifndef HAVE_ADD_DISK_RESULT
#define device_add_disk(...) (device_add_disk(__VA_ARGS__), 0)
#endif

#ifdef HAVE_FREE_DISK
#define call_at_release(gendisk, function) ((void)(function))

void flush_deleted_disks(void)
{
}
#else
struct release_call {
	void (*function)(struct gendisk *gendisk);
};

static void make_release_call(struct device *dev, void *resource)
{
	((struct release_call *)resource)->function(dev_to_disk(dev));
}

/* A resource that is added to a deleted device is freed at the device's last reference. */
static void call_at_release(struct gendisk *gendisk, void (*function)(struct gendisk *gendisk))
{
	struct release_call *call =
		devres_alloc(make_release_call, sizeof(*call), GFP_KERNEL | __GFP_NOFAIL);

	call->function = function;
	devres_add(disk_to_dev(gendisk), call);
}

/* A deleted partition lets go of its disk after two grace periods, in a work item. */
void flush_deleted_disks(void)
{
	rcu_barrier();
	rcu_barrier();
	flush_workqueue(system_wq);
}
#endif

int add_bio_disk(struct device *parent, struct gendisk *gendisk,
		 const struct attribute_group **groups)
{
	int err = device_add_disk(parent, gendisk, groups);

	if (err) {
		blk_cleanup_queue(gendisk->queue);
		put_disk(gendisk);
	}
	return err;
}

void delete_bio_disk(struct gendisk *gendisk, void (*free_disk)(struct gendisk *gendisk))
{
	del_gendisk(gendisk);
	blk_cleanup_queue(gendisk->queue);
	call_at_release(gendisk, free_disk);
}

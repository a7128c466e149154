/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* One interface to the block layer of every kernel. HAVE_* come from probes.c. */
#ifndef PVFS_COMPAT_BLOCK_H
#define PVFS_COMPAT_BLOCK_H

#include <linux/blk-mq.h>
#include <linux/blkdev.h>
#include <linux/part_stat.h>

/*
 * A solid-state disk that takes bios, with a write cache, FUA, statistics, REQ_NOWAIT and, where
 * the kernel can, polling. Returns an error pointer on failure.
 */
struct gendisk *alloc_bio_disk(struct queue_limits *limits, int node);

/* After a failure, the disk has been freed, with no call of its `free_disk`. */
int add_bio_disk(struct device *parent, struct gendisk *gendisk,
		 const struct attribute_group **groups);

/*
 * Writes back what file systems hold, and waits for every request. put_disk() is due after it. The
 * disk's operation `free_disk`, which is given here too, is called when its last user has gone.
 */
void delete_bio_disk(struct gendisk *gendisk, void (*free_disk)(struct gendisk *gendisk));

/* Before the module is unloaded: waits for those calls. */
void flush_deleted_disks(void);

/* The operations of a disk. Where a kernel lacks one, an unused member takes its place. */

#ifdef HAVE_SUBMIT_BIO_COOKIE
typedef blk_qc_t submit_result_t;
#define SUBMITTED BLK_QC_T_NONE
#else
typedef void submit_result_t;
#define SUBMITTED
#endif

#ifdef HAVE_GETGEO_OF_GENDISK
typedef struct gendisk getgeo_disk_t;
#define getgeo_gendisk(disk) (disk)
#else
typedef struct block_device getgeo_disk_t;
#define getgeo_gendisk(disk) ((disk)->bd_disk)
#endif

#ifdef HAVE_FREE_DISK
#define FREE_DISK_OPERATION(function) .free_disk = (function)
#else
#define FREE_DISK_OPERATION(function) .devnode = NULL
#endif

#ifdef HAVE_POLL_BIO
#define POLL_BIO_OPERATION(function) .poll_bio = (function)
#define bio_is_polled(bio) (!!((bio)->bi_opf & REQ_POLLED))

static inline void bio_allow_polling(struct bio *bio)
{
	WRITE_ONCE(bio->bi_cookie, 0); /* anything but BLK_QC_T_NONE */
#ifdef REQ_ALLOC_CACHE
	/* Until 6.9, only a task may return a polled bio to the cache, and we may end it anywhere.
	 */
	bio->bi_opf &= ~REQ_ALLOC_CACHE;
#endif
}
#else
struct io_comp_batch;
#define POLL_BIO_OPERATION(function) .ioctl = NULL
#define bio_is_polled(bio) false
#define bio_allow_polling(bio) ((void)(bio))
#endif

/* Statistics. They are the partition's, and the kernel adds them to the whole disk's. */

struct io_account {
	unsigned long start_time;
#ifdef HAVE_BIO_BDEV
	struct block_device *part;
#else
	struct hd_struct *part;
#endif
};

#ifdef HAVE_BIO_BDEV
#define bio_gendisk(bio) ((bio)->bi_bdev->bd_disk)
#define whole_disk_part(gendisk) ((gendisk)->part0)

static inline void io_account_start(struct io_account *account, struct bio *bio)
{
	account->part = bio->bi_bdev;
	account->start_time = bio_start_io_acct(bio);
}

static inline void io_account_end(const struct io_account *account, struct bio *bio)
{
	bio_end_io_acct(bio, account->start_time);
}
#else
#define bio_gendisk(bio) ((bio)->bi_disk)
#define whole_disk_part(gendisk) (&(gendisk)->part0)

static inline void io_account_start(struct io_account *account, struct bio *bio)
{
	account->start_time = part_start_io_acct(bio->bi_disk, &account->part, bio);
}

static inline void io_account_end(const struct io_account *account, struct bio *bio)
{
	part_end_io_acct(account->part, bio, account->start_time);
}
#endif

/* The rest has the newest kernel's names. */

#ifndef HAVE_SET_CAPACITY_AND_NOTIFY
#define set_capacity_and_notify(gendisk, sectors)                                                  \
	set_capacity_revalidate_and_notify(gendisk, sectors, true)
#endif

#ifndef HAVE_MARK_DISK_DEAD
#define blk_mark_disk_dead(gendisk) blk_set_queue_dying((gendisk)->queue)
#endif

#ifndef HAVE_SPLIT_TO_LIMITS
static inline struct bio *bio_split_to_limits(struct bio *bio)
{
	blk_queue_split(&bio);
	return bio;
}
#endif

#ifndef HAVE_FREEZE_MEMFLAGS
#define blk_mq_freeze_queue(queue) (blk_mq_freeze_queue(queue), 0U)
#define blk_mq_unfreeze_queue(queue, memflags) ((void)(memflags), blk_mq_unfreeze_queue(queue))
#endif

#endif

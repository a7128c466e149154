// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * Each PROBE_NAME is compiled alone, and HAVE_NAME is defined for the module if that succeeds. The
 * releases in the comments are upstream's. Nothing goes by them, because vendors backport.
 */
#include <linux/kernel.h>

#define PROBE(type, ...)                                                                           \
	void probe(type it);                                                                       \
	void probe(type it)                                                                        \
	{                                                                                          \
		__VA_ARGS__;                                                                       \
	}

/* If this fails, so does the compiler, and the other answers mean nothing. */
#ifdef PROBE_COMPILER
PROBE(int *, *it = 0)
#endif

/* For compat/kernel.h */

#ifdef PROBE_HRTIMER_SETUP /* 6.13 */
#include <linux/hrtimer.h>
PROBE(struct hrtimer *, hrtimer_setup(it, NULL, 0, 0))
#endif

#ifdef PROBE_TIMER_SHUTDOWN /* 6.2 */
#include <linux/timer.h>
PROBE(struct timer_list *, timer_shutdown_sync(it))
#endif

#ifdef PROBE_VIRTIO_RESET_DEVICE /* 5.17 */
#include <linux/virtio.h>
PROBE(struct virtio_device *, virtio_reset_device(it))
#endif

#ifdef PROBE_VIRTQUEUE_INFO /* 6.11 */
#include <linux/virtio_config.h>
PROBE(struct virtqueue_info *, it->callback = NULL)
#endif

/* For compat/block.h and block.c */

#ifdef PROBE_SET_CAPACITY_AND_NOTIFY /* 5.11 */
#include <linux/blkdev.h>
PROBE(struct gendisk *, set_capacity_and_notify(it, 0))
#endif

#ifdef PROBE_BIO_BDEV /* 5.12 */
#include <linux/blk_types.h>
PROBE(struct bio *, it->bi_bdev = NULL)
#endif

#ifdef PROBE_ALLOC_DISK_ON_NODE /* 5.14 to 6.8 */
#include <linux/blkdev.h>
PROBE(struct gendisk **, *it = blk_alloc_disk(0))
#endif

#ifdef PROBE_ADD_DISK_RESULT /* 5.15 */
#include <linux/blkdev.h>
PROBE(int *, *it = device_add_disk(NULL, NULL, NULL))
#endif

#ifdef PROBE_SUBMIT_BIO_COOKIE /* until 5.15 */
#include <linux/blkdev.h>
PROBE(struct block_device_operations *, it->submit_bio = (blk_qc_t(*)(struct bio *))NULL)
#endif

#ifdef PROBE_MARK_DISK_DEAD /* 5.17 */
#include <linux/blkdev.h>
PROBE(struct gendisk *, blk_mark_disk_dead(it))
#endif

#ifdef PROBE_POLL_BIO /* 5.18 */
#include <linux/blkdev.h>
PROBE(struct block_device_operations *, it->poll_bio = NULL)
#endif

#ifdef PROBE_FREE_DISK /* 5.18 */
#include <linux/blkdev.h>
PROBE(struct block_device_operations *, it->free_disk = NULL)
#endif

#ifdef PROBE_CLEANUP_QUEUE /* until 5.19 */
#include <linux/blkdev.h>
PROBE(struct request_queue *, blk_cleanup_queue(it))
#endif

#ifdef PROBE_SPLIT_TO_LIMITS /* 6.0 */
#include <linux/blkdev.h>
PROBE(struct bio *, bio_split_to_limits(it))
#endif

#ifdef PROBE_ALLOC_DISK_WITH_LIMITS /* 6.9 */
#include <linux/blkdev.h>
PROBE(struct gendisk **, *it = blk_alloc_disk(NULL, 0))
#endif

#ifdef PROBE_QUEUE_FEATURES /* 6.11 */
#include <linux/blkdev.h>
PROBE(struct queue_limits *, it->features = BLK_FEAT_IO_STAT | BLK_FEAT_POLL)
#endif

#ifdef PROBE_FREEZE_MEMFLAGS /* 6.14 */
#include <linux/blk-mq.h>
PROBE(struct request_queue *, blk_mq_unfreeze_queue(it, 0))
#endif

#ifdef PROBE_GETGEO_OF_GENDISK /* 6.18 */
#include <linux/blkdev.h>
PROBE(struct block_device_operations *, it->getgeo((struct gendisk *)NULL, NULL))
#endif

/* The file system is built only with this, which is the newest of its needs: 6.12. */
#ifdef PROBE_FILE_SYSTEM
#include <linux/fs.h>
PROBE(struct address_space_operations *,
      it->write_end(NULL, NULL, 0, 0, 0, (struct folio *)NULL, 0))
#endif

/* For compat/fs.h */

#ifdef PROBE_REVALIDATE_WITH_NAME /* 6.14 */
#include <linux/fs.h>
PROBE(struct dentry_operations *, it->d_revalidate(NULL, NULL, NULL, 0))
#endif

#ifdef PROBE_MKDIR_RETURNS_DENTRY /* 6.15 */
#include <linux/fs.h>
PROBE(struct inode_operations *, dput(it->mkdir(NULL, NULL, NULL, 0)))
#endif

#ifdef PROBE_SET_DEFAULT_D_OP /* 6.17 */
#include <linux/fs.h>
PROBE(struct super_block *, set_default_d_op(it, NULL))
#endif

#ifdef PROBE_WRITE_BEGIN_WITH_KIOCB /* 6.17 */
#include <linux/fs.h>
PROBE(struct address_space_operations *, it->write_begin((struct kiocb *)NULL, NULL, 0, 0, 0, 0))
#endif

#ifdef PROBE_WQ_PERCPU /* 6.17 */
#include <linux/workqueue.h>
PROBE(unsigned int *, *it = WQ_PERCPU)
#endif

#ifdef PROBE_INODE_STATE_READ /* 6.19 */
#include <linux/fs.h>
PROBE(struct inode *, inode_state_read_once(it))
#endif

#ifdef PROBE_NAME_IS_DOT_DOTDOT /* 7.0 */
#include <linux/fs.h>
PROBE(const char *, name_is_dot_dotdot(it, 0))
#endif

#ifdef PROBE_ACL_TO_XATTR_ALLOCATES /* 7.0 */
#include <linux/fs.h>
#include <linux/posix_acl_xattr.h>
PROBE(void **, *it = posix_acl_to_xattr(NULL, NULL, NULL, 0))
#endif

#ifdef PROBE_FOLIO_BATCH_HEADER /* by 7.3 */
#include <linux/folio_batch.h>
#endif

#ifdef PROBE_NOSETLEASE /* until 6.19 */
#include <linux/fs.h>
PROBE(struct file_operations *, it->setlease = simple_nosetlease)
#endif

#ifdef PROBE_D_ALLOC_PARALLEL_WAITERS /* gone by 7.3 */
#include <linux/fs.h>
PROBE(struct dentry *, d_alloc_parallel(it, NULL, NULL))
#endif

#ifdef PROBE_CREATE_EXCLUSIVE /* gone by 7.3 */
#include <linux/fs.h>
PROBE(struct inode_operations *, it->create(NULL, NULL, NULL, 0, true))
#endif

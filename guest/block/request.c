// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* From bios to virtio-blk requests, and back. */
#include <asm/syscall.h>
#include <linux/sched/task_stack.h>
#include <linux/unistd.h>

#include "disk.h"
#include "ring/poll.h"

#define RESERVED_REQUESTS 16
#define SERIAL_TIMEOUT (10 * HZ)

/* virtio-blk has neither a flush before a write nor FUA, so one bio takes up to three steps. */
enum {
	STEP_FLUSH_BEFORE = BIT(0),
	STEP_MAIN = BIT(1),
	STEP_FLUSH_AFTER = BIT(2),
};

struct block_request {
	struct pvfs_request request;
	struct pvfs_disk *disk;
	struct bio *bio;	     /* NULL when we ask for the serial, */
	struct completion *answered; /* and then this is set */
	unsigned long start_time;
	bool accounted;
	u8 steps; /* those that remain; the lowest is current */

	/* What the device reads and writes. */
	struct virtio_blk_outhdr header;
	union {
		struct virtio_blk_discard_write_zeroes range;
		char serial[VIRTIO_BLK_ID_BYTES];
	};
	u8 status;
};

static u32 current_type(const struct block_request *block)
{
	if (!block->bio)
		return VIRTIO_BLK_T_GET_ID;
	if ((block->steps & STEP_FLUSH_BEFORE) || !(block->steps & STEP_MAIN))
		return VIRTIO_BLK_T_FLUSH;

	switch (bio_op(block->bio)) {
	case REQ_OP_READ:
		return VIRTIO_BLK_T_IN;
	case REQ_OP_WRITE:
		return VIRTIO_BLK_T_OUT;
	case REQ_OP_DISCARD:
		return VIRTIO_BLK_T_DISCARD;
	default:
		return VIRTIO_BLK_T_WRITE_ZEROES;
	}
}

/* The queue's limits keep a bio within the table, and each of its vectors within a segment. */
static void map_bio(struct bio *bio, struct scatterlist *table)
{
	struct scatterlist *entry = table;
	struct bvec_iter iter;
	struct bio_vec vector;

	bio_for_each_bvec(vector, bio, iter) {
		sg_unmark_end(entry);
		sg_set_page(entry++, vector.bv_page, vector.bv_len, vector.bv_offset);
	}
	sg_mark_end(entry - 1);
}

static int add(struct pvfs_queue *queue, struct pvfs_request *request)
{
	struct block_request *block = container_of(request, struct block_request, request);
	struct scatterlist *data = queue->scratch;
	struct scatterlist header, status, *parts[3] = { &header, data, &status };
	struct bio *bio = block->bio;
	u32 type = current_type(block);
	unsigned int out = 2, in = 1;

	block->header = (struct virtio_blk_outhdr){ .type = (__force __virtio32)cpu_to_le32(type) };
	block->status = VIRTIO_BLK_S_IOERR;
	sg_init_one(&header, &block->header, sizeof(block->header));
	sg_init_one(&status, &block->status, sizeof(block->status));

	switch (type) {
	case VIRTIO_BLK_T_IN:
	case VIRTIO_BLK_T_OUT:
		block->header.sector = (__force __virtio64)cpu_to_le64(bio->bi_iter.bi_sector);
		map_bio(bio, data);
		break;
	case VIRTIO_BLK_T_FLUSH:
		parts[1] = &status;
		out = 1;
		break;
	case VIRTIO_BLK_T_GET_ID:
		sg_init_one(data, block->serial, sizeof(block->serial));
		break;
	default:
		block->range.sector = cpu_to_le64(bio->bi_iter.bi_sector);
		block->range.num_sectors = cpu_to_le32(bio_sectors(bio));
		block->range.flags = 0;
		if (type == VIRTIO_BLK_T_WRITE_ZEROES && !(bio->bi_opf & REQ_NOUNMAP))
			block->range.flags = cpu_to_le32(VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP);
		sg_init_one(data, &block->range, sizeof(block->range));
	}

	if (type == VIRTIO_BLK_T_IN || type == VIRTIO_BLK_T_GET_ID)
		swap(out, in);
	return virtqueue_add_sgs(queue->vq, parts, out, in, request, GFP_ATOMIC);
}

static bool advance(struct pvfs_request *request)
{
	struct block_request *block = container_of(request, struct block_request, request);

	block->steps &= block->steps - 1;
	return block->steps && block->status == VIRTIO_BLK_S_OK;
}

static void finish(struct pvfs_request *request)
{
	struct block_request *block = container_of(request, struct block_request, request);
	struct pvfs_disk *disk = block->disk;
	struct bio *bio = block->bio;
	int err = request->err;

	if (!bio) {
		if (!err && block->status == VIRTIO_BLK_S_OK)
			memcpy(disk->serial, block->serial, sizeof(block->serial));
		complete(block->answered);
		mempool_free(block, &disk->requests);
		return;
	}

	if (err || block->status != VIRTIO_BLK_S_OK) {
		bool unsupported = !err && block->status == VIRTIO_BLK_S_UNSUPP;

		bio->bi_status = unsupported ? BLK_STS_NOTSUPP : BLK_STS_IOERR;
		if (!bio_flagged(bio, BIO_QUIET))
			pr_err_ratelimited("%s: I/O error, operation %u, sector %llu\n",
					   disk->gendisk->disk_name, (__force u32)bio_op(bio),
					   bio->bi_iter.bi_sector);
	}
	if (block->accounted)
		bio_end_io_acct(bio, block->start_time);
	mempool_free(block, &disk->requests);
	bio_endio(bio);
	percpu_ref_put(&disk->gendisk->queue->q_usage_counter);
}

const struct pvfs_queue_ops pvfs_block_queue_ops = { .add = add,
						     .advance = advance,
						     .finish = finish };

/*
 * A bio's flags do not say: libaio sets REQ_SYNC just as pwrite() does. The system call does. A
 * wrong guess costs only time. Kernel threads often submit for others, as dm-crypt's do.
 */
static bool submitter_will_wait(const struct bio *bio)
{
	if ((current->flags & (PF_KTHREAD | PF_IO_WORKER)) || !op_is_sync(bio->bi_opf) ||
	    (bio->bi_opf & (REQ_RAHEAD | REQ_NOWAIT | REQ_POLLED)))
		return false;

	int call = syscall_get_nr(current, task_pt_regs(current));

	return call != __NR_io_submit && call != __NR_io_uring_enter;
}

/* Without an outer plug, each piece of a split bio gets one of its own. */
static bool more_pieces_follow(void)
{
	return current->bio_list &&
	       (!bio_list_empty(&current->bio_list[0]) || !bio_list_empty(&current->bio_list[1]));
}

/* The end of the plug is the moment when all the bios of one call are on their rings. */
static void on_unplug(struct blk_plug_cb *callback, bool from_schedule)
{
	kfree(callback);
	if (from_schedule || more_pieces_follow())
		pvfs_poll_later();
	else
		pvfs_poll_in_place();
}

static u8 steps_for(const struct bio *bio)
{
	u8 steps = bio->bi_opf & REQ_PREFLUSH ? STEP_FLUSH_BEFORE : 0;

	if (bio_sectors(bio))
		return steps | STEP_MAIN | (bio->bi_opf & REQ_FUA ? STEP_FLUSH_AFTER : 0);
	return op_is_flush(bio->bi_opf) ? STEP_FLUSH_BEFORE : 0;
}

static void submit(struct pvfs_disk *disk, struct block_request *block)
{
	guard(preempt)();
	pvfs_submit(pvfs_this_vcpus_queue(&disk->device), &block->request);
}

void pvfs_submit_bio(struct bio *bio)
{
	struct pvfs_disk *disk = bio->bi_bdev->bd_disk->private_data;
	struct pvfs_queue *queue = pvfs_this_vcpus_queue(&disk->device);
	struct block_request *block = NULL;

	if (!steps_for(bio)) {
		bio_endio(bio);
		return;
	}
	bio = bio_split_to_limits(bio);
	if (!bio)
		return;

	if (!(bio->bi_opf & REQ_NOWAIT)) {
		io_wait_event(queue->room, !pvfs_queue_is_full(queue));
		block = mempool_alloc(&disk->requests, GFP_NOIO);
	} else if (!pvfs_queue_is_full(queue)) {
		block = mempool_alloc(&disk->requests, GFP_NOWAIT);
	}
	if (!block) {
		bio_wouldblock_error(bio);
		return;
	}

	block->disk = disk;
	block->bio = bio;
	block->steps = steps_for(bio);
	block->accounted = blk_queue_io_stat(disk->gendisk->queue);
	if (block->accounted)
		block->start_time = bio_start_io_acct(bio);
	if (bio->bi_opf & REQ_POLLED)
		WRITE_ONCE(bio->bi_cookie, 0); /* anything but BLK_QC_T_NONE */
	/* As a blk-mq request would, so that freezing and removal wait for it. */
	percpu_ref_get(&disk->gendisk->queue->q_usage_counter);

	bool will_wait = submitter_will_wait(bio);

	submit(disk, block);
	if (!will_wait || !blk_check_plugged(on_unplug, NULL, sizeof(struct blk_plug_cb)))
		pvfs_poll_later();
}

/* The bio may have been freed already. The caller sees for itself whether it is done. */
int pvfs_poll_bio(struct bio *bio, struct io_comp_batch *batch, unsigned int flags)
{
	pvfs_poll_once();
	return 0;
}

int pvfs_read_serial(struct pvfs_disk *disk, struct completion *answered)
{
	struct block_request *block = mempool_alloc(&disk->requests, GFP_KERNEL);

	*block = (struct block_request){ .disk = disk, .answered = answered, .steps = STEP_MAIN };
	submit(disk, block);
	pvfs_poll_in_place();
	return wait_for_completion_timeout(answered, SERIAL_TIMEOUT) ? 0 : -ETIMEDOUT;
}

int pvfs_requests_init(struct pvfs_disk *disk)
{
	return mempool_init_kmalloc_pool(&disk->requests, RESERVED_REQUESTS,
					 sizeof(struct block_request));
}

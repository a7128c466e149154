// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* From bios to virtio-blk requests, and back. */
#include "request.h"

#include "protocol/pvfs_blk.h"
#include "ring/poll.h"

#define RESERVED_REQUESTS 16
#define SERIAL_TIMEOUT (10 * HZ)

/*
 * virtio-blk has neither a flush before a write nor FUA, so one bio takes up to three steps. pvfsd
 * takes those of a write at once.
 */
enum {
	STEP_FLUSH_BEFORE = BIT(0),
	STEP_MAIN = BIT(1),
	STEP_FLUSH_AFTER = BIT(2),
};

static u32 current_type(const struct block_request *block)
{
	if (!block->bio)
		return VIRTIO_BLK_T_GET_ID;
	if (block->at_once)
		return VIRTIO_BLK_T_OUT;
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

static struct virtio_blk_outhdr header_for(const struct block_request *block, u32 type)
{
	if (block->at_once)
		type = PVFS_BLK_T_FLUSHED_WRITE |
		       (block->steps & STEP_FLUSH_BEFORE ? PVFS_BLK_FLUSH_BEFORE : 0) |
		       (block->steps & STEP_FLUSH_AFTER ? PVFS_BLK_FLUSH_AFTER : 0);
	return (struct virtio_blk_outhdr){
		.type = (__force __virtio32)cpu_to_le32(type),
		.ioprio = (__force __virtio32)cpu_to_le32(block->bio ? block->bio->bi_ioprio : 0),
	};
}

/* The queue's limits keep a request within the table, and each vector within a segment. */
static void map_bios(const struct bio_list *bios, struct scatterlist *table)
{
	struct scatterlist *entry = table;
	struct bvec_iter iter;
	struct bio_vec vector;
	struct bio *bio;

	bio_list_for_each(bio, bios) {
		bio_for_each_bvec(vector, bio, iter) {
			sg_unmark_end(entry);
			sg_set_page(entry++, vector.bv_page, vector.bv_len, vector.bv_offset);
		}
	}
	sg_mark_end(entry - 1);
}

static int add(struct pvfs_queue *queue, struct pvfs_request *request)
{
	struct block_request *block = container_of(request, struct block_request, request);
	struct scatterlist *data = queue->scratch;
	struct scatterlist header, status, *parts[3] = { &header, data, &status };
	u32 type = current_type(block);
	unsigned int out = 2, in = 1;

	block->header = header_for(block, type);
	block->status = VIRTIO_BLK_S_IOERR;
	sg_init_one(&header, &block->header, sizeof(block->header));
	sg_init_one(&status, &block->status, sizeof(block->status));

	switch (type) {
	case VIRTIO_BLK_T_IN:
	case VIRTIO_BLK_T_OUT:
		block->header.sector = (__force __virtio64)cpu_to_le64(pvfs_request_sector(block));
		map_bios(&block->bios, data);
		break;
	case VIRTIO_BLK_T_FLUSH:
		parts[1] = &status;
		out = 1;
		break;
	case VIRTIO_BLK_T_GET_ID:
		sg_init_one(data, block->serial, sizeof(block->serial));
		break;
	default:
		block->range.sector = cpu_to_le64(pvfs_request_sector(block));
		block->range.num_sectors = cpu_to_le32(block->sectors);
		block->range.flags = 0;
		if (type == VIRTIO_BLK_T_WRITE_ZEROES && !(block->bio->bi_opf & REQ_NOUNMAP))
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
	u8 taken = block->at_once ? block->steps : block->steps & -block->steps;

	if (block->at_once && block->status == VIRTIO_BLK_S_UNSUPP) {
		WRITE_ONCE(block->disk->has_flushed_writes, false);
		block->at_once = false;
		return true;
	}
	if (block->account.part && taken != STEP_MAIN)
		part_stat_add(whole_disk_part(block->disk->gendisk), ios[STAT_FLUSH],
			      hweight8(taken & ~STEP_MAIN));
	block->steps &= ~taken;
	return block->steps && block->status == VIRTIO_BLK_S_OK;
}

static void end_bios(struct block_request *block)
{
	blk_status_t status = BLK_STS_IOERR;
	struct bio *bio;

	if (!block->request.err && block->status == VIRTIO_BLK_S_OK)
		status = BLK_STS_OK;
	else if (!block->request.err && block->status == VIRTIO_BLK_S_UNSUPP)
		status = BLK_STS_NOTSUPP;
	if (status && !bio_flagged(block->bio, BIO_QUIET))
		pr_err_ratelimited("%s: I/O error, operation %u, sector %llu\n",
				   block->disk->gendisk->disk_name, (__force u32)bio_op(block->bio),
				   pvfs_request_sector(block));

	if (block->account.part)
		io_account_end(&block->account, block->bio);
	while ((bio = bio_list_pop(&block->bios))) {
		/* The last piece of a split bio may carry an earlier piece's error. */
		if (status)
			bio->bi_status = status;
		bio_endio(bio);
	}
}

static void finish(struct pvfs_request *request)
{
	struct block_request *block = container_of(request, struct block_request, request);
	struct pvfs_disk *disk = block->disk;

	if (!block->bio) {
		if (!request->err && block->status == VIRTIO_BLK_S_OK)
			memcpy(disk->serial, block->serial, sizeof(block->serial));
		complete(block->answered);
		mempool_free(block, &disk->requests);
		return;
	}
	end_bios(block);
	mempool_free(block, &disk->requests);
	percpu_ref_put(&disk->gendisk->queue->q_usage_counter);
}

const struct pvfs_queue_ops pvfs_block_queue_ops = { .add = add,
						     .advance = advance,
						     .finish = finish };

static u8 steps_for(const struct bio *bio)
{
	if (!bio_sectors(bio))
		return STEP_FLUSH_BEFORE;
	return (bio->bi_opf & REQ_PREFLUSH ? STEP_FLUSH_BEFORE : 0) | STEP_MAIN |
	       (bio->bi_opf & REQ_FUA ? STEP_FLUSH_AFTER : 0);
}

struct block_request *pvfs_request_alloc(struct pvfs_disk *disk, struct bio *bio, gfp_t gfp)
{
	struct block_request *block = mempool_alloc(&disk->requests, gfp);

	if (!block)
		return NULL;
	block->disk = disk;
	block->bio = bio;
	bio_list_init(&block->bios);
	bio_list_add(&block->bios, bio);
	block->sectors = bio_sectors(bio);
	block->steps = steps_for(bio);
	block->at_once = block->steps != STEP_MAIN && block->sectors &&
			 bio_op(bio) == REQ_OP_WRITE && READ_ONCE(disk->has_flushed_writes);
	block->account.part = NULL;
	if (blk_queue_io_stat(disk->gendisk->queue))
		io_account_start(&block->account, bio);
	/* As a blk-mq request would, so that freezing and removal wait for it. */
	percpu_ref_get(&disk->gendisk->queue->q_usage_counter);
	return block;
}

void pvfs_request_extend(struct block_request *block, struct bio *bio)
{
	if (bio->bi_iter.bi_sector < pvfs_request_sector(block))
		bio_list_add_head(&block->bios, bio);
	else
		bio_list_add(&block->bios, bio);
	block->sectors += bio_sectors(bio);

	if (block->account.part) {
		int group = op_stat_group(bio_op(bio));

		part_stat_lock();
		part_stat_inc(block->account.part, merges[group]);
		part_stat_add(block->account.part, sectors[group], bio_sectors(bio));
		part_stat_unlock();
	}
}

void pvfs_request_send(struct block_request *block)
{
	preempt_disable();
	pvfs_submit(pvfs_this_vcpus_queue(&block->disk->device), &block->request);
	preempt_enable();
}

int pvfs_read_serial(struct pvfs_disk *disk, struct completion *answered)
{
	struct block_request *block = mempool_alloc(&disk->requests, GFP_KERNEL);

	*block = (struct block_request){ .disk = disk, .answered = answered, .steps = STEP_MAIN };
	pvfs_request_send(block);
	pvfs_poll_in_place();
	return wait_for_completion_timeout(answered, SERIAL_TIMEOUT) ? 0 : -ETIMEDOUT;
}

int pvfs_requests_init(struct pvfs_disk *disk)
{
	return mempool_init_kmalloc_pool(&disk->requests, RESERVED_REQUESTS,
					 sizeof(struct block_request));
}

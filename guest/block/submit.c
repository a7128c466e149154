// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * Taking bios: merging those that are adjacent, and choosing how to wait for them.
 *
 * A task's plug holds back its latest request, which goes to the ring when a bio comes that does
 * not continue it, or when the plug ends. The kernel ends a plug whenever its task sleeps.
 */
#include "submit.h"

#include <asm/syscall.h>
#include <linux/ioprio.h>
#include <linux/sched/task_stack.h>
#include <linux/unistd.h>

#include "request.h"
#include "ring/poll.h"

/* Bios that differ in these cannot share a request, */
#define MATCHED_FLAGS (REQ_OP_MASK | REQ_NOUNMAP)
/* and one that has any of these goes alone. */
#define UNMERGEABLE_FLAGS (REQ_PREFLUSH | REQ_FUA | REQ_NOMERGE)

/* One for each plug, whichever disks its bios are for. */
struct plug_state {
	struct blk_plug_cb callback;
	struct block_request *held;
	unsigned int segments; /* of that request */
	bool will_wait;
};

/*
 * A bio's flags do not say: libaio sets REQ_SYNC just as pwrite() does. The system call does. A
 * wrong guess costs only time. Kernel threads often submit for others, as dm-crypt's do.
 */
static bool submitter_will_wait(const struct bio *bio)
{
	if ((current->flags & (PF_KTHREAD | PF_IO_WORKER)) || !op_is_sync(bio->bi_opf) ||
	    (bio->bi_opf & (REQ_RAHEAD | REQ_NOWAIT)) || bio_is_polled(bio))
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
	struct plug_state *plug = container_of(callback, struct plug_state, callback);
	bool will_wait = plug->will_wait;

	if (plug->held)
		pvfs_request_send(plug->held);
	kfree(plug);
	if (will_wait && !from_schedule && !more_pieces_follow())
		pvfs_poll_in_place();
	else
		pvfs_poll_later();
}

/* Returns NULL without memory. Sleeping frees the state. */
static struct plug_state *current_plug_state(void)
{
	struct blk_plug_cb *callback =
		blk_check_plugged(on_unplug, NULL, sizeof(struct plug_state));

	return callback ? container_of(callback, struct plug_state, callback) : NULL;
}

static unsigned int count_segments(struct bio *bio)
{
	unsigned int count = 0;
	struct bvec_iter iter;
	struct bio_vec vector;

	if (!bio_has_data(bio))
		return 0;
	bio_for_each_bvec(vector, bio, iter)
		count++;
	return count;
}

static unsigned int max_sectors_of(const struct queue_limits *limits, const struct bio *bio)
{
	switch (bio_op(bio)) {
	case REQ_OP_DISCARD:
		return limits->max_discard_sectors;
	case REQ_OP_WRITE_ZEROES:
		return limits->max_write_zeroes_sectors;
	default:
		return limits->max_sectors;
	}
}

static bool is_adjacent(const struct block_request *block, const struct bio *bio)
{
	return bio->bi_iter.bi_sector == pvfs_request_sector(block) + block->sectors ||
	       bio_end_sector(bio) == pvfs_request_sector(block);
}

static bool try_merge(struct plug_state *plug, struct pvfs_disk *disk, struct bio *bio)
{
	const struct request_queue *queue = disk->gendisk->queue;
	struct block_request *held = plug->held;
	unsigned int segments;

	if (!held || held->disk != disk || !is_adjacent(held, bio) || blk_queue_nomerges(queue) ||
	    ((bio->bi_opf ^ held->bio->bi_opf) & MATCHED_FLAGS) ||
	    IOPRIO_PRIO_CLASS(bio->bi_ioprio) != IOPRIO_PRIO_CLASS(held->bio->bi_ioprio) ||
	    ((bio->bi_opf | held->bio->bi_opf) & UNMERGEABLE_FLAGS) ||
	    held->sectors + bio_sectors(bio) > max_sectors_of(&queue->limits, bio))
		return false;
	segments = plug->segments + count_segments(bio);
	if (segments > queue->limits.max_segments)
		return false;
	plug->segments = segments;
	pvfs_request_extend(held, bio);
	return true;
}

/* Waits for room on the ring. If the bio forbids that, it may return NULL. */
static struct block_request *admit(struct pvfs_disk *disk, struct bio *bio)
{
	struct pvfs_queue *queue = pvfs_this_vcpus_queue(&disk->device);

	if (bio->bi_opf & REQ_NOWAIT)
		return pvfs_queue_is_full(queue) ? NULL : pvfs_request_alloc(disk, bio, GFP_NOWAIT);
	io_wait_event(queue->room, !pvfs_queue_is_full(queue));
	return pvfs_request_alloc(disk, bio, GFP_NOIO);
}

static void submit_plugged(struct pvfs_disk *disk, struct bio *bio)
{
	struct plug_state *plug = current_plug_state();
	bool will_wait = submitter_will_wait(bio);
	struct block_request *block;

	if (bio_is_polled(bio))
		bio_allow_polling(bio);
	if (plug && try_merge(plug, disk, bio)) {
		plug->will_wait |= will_wait;
		return;
	}

	block = admit(disk, bio);
	if (!block) {
		bio_wouldblock_error(bio);
		return;
	}
	plug = current_plug_state();
	if (!plug) {
		pvfs_request_send(block);
		pvfs_poll_later();
		return;
	}
	plug->will_wait |= will_wait;
	plug->segments = count_segments(bio);
	swap(plug->held, block);
	if (block)
		pvfs_request_send(block);
}

submit_result_t pvfs_submit_bio(struct bio *bio)
{
	struct pvfs_disk *disk = bio_gendisk(bio)->private_data;
	struct blk_plug plug; /* in case the task has none */

	if (!bio_sectors(bio) && !op_is_flush(bio->bi_opf)) {
		bio_endio(bio);
		return SUBMITTED;
	}
	bio = bio_split_to_limits(bio);
	if (bio) {
		blk_start_plug(&plug);
		submit_plugged(disk, bio);
		blk_finish_plug(&plug);
	}
	return SUBMITTED;
}

/* The bio may have been freed already. The caller sees for itself whether it is done. */
int pvfs_poll_bio(struct bio *bio, struct io_comp_batch *batch, unsigned int flags)
{
	pvfs_poll_once();
	return 0;
}

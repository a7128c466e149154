/* SPDX-License-Identifier: BSD-3-Clause */
#include "moves.h"

#include "departures.h"
#include "inventory.h"
#include "online.h"
#include "pool/io.h"
#include "state.h"
#include "transfer.h"
#include "wakeup.h"

/* Each has 8 MiB of SPDK's memory. */
#define MAX_MOVES 16

/* The blocks that may be left to copy while the guest is paused. */
#define LEFT_FOR_THE_PAUSE 256
#define LOCK_POLL_US 200

/* As a user of both pools it keeps them open, and so their records and the volume's too. */
struct move_job {
	struct volume_record *record;
	struct pool_record *target;
	struct transfer transfer;
	bool is_decided;
};

static unsigned int moves_under_way;

static void give_up(struct volume_record *record)
{
	record->move = (struct move_plan){ 0 };
	catalog.state_is_stale = true;
	reconcile_soon();
}

/* It cannot wait in line, since the lock's holder may be waiting for it to end. */
static int close_in_and_lock(struct transfer *transfer, struct pvfs_error *error)
{
	for (uint64_t limit = transfer->follower.limit;;
	     limit = spdk_max(limit / 4, LEFT_FOR_THE_PAUSE)) {
		if (transfer_catch_up(transfer, limit, error))
			return error->code;
		if (limit == LEFT_FOR_THE_PAUSE && !catalog.lock.held)
			break;
		if (catalog.lock.held)
			fiber_sleep(LOCK_POLL_US);
	}
	fiber_lock(&catalog.lock);
	return 0;
}

/*
 * The target's drive may have the commit that failed. So the guest goes on only when nothing would
 * take that copy for the true one.
 */
static void stay(struct move_job *move)
{
	struct volume_record *record = move->record;
	struct pvfs_error ignored;

	record->move = (struct move_plan){ 0 };
	if (state_save(&ignored) == 0)
		disk_set_state(record->pool->stack->pool, record->disk, DISK_WHOLE, &ignored);
}

static int decide(struct move_job *move, struct pvfs_error *error)
{
	struct transfer_side *from = &move->transfer.from, *to = &move->transfer.to;
	struct disk_entry leaving = from->disk->entry, whole = to->disk->entry;

	leaving.state = DISK_LEAVING;
	leaving.target = move->target->uuid;
	whole.state = DISK_WHOLE;
	whole.move = leaving.move = move->record->move.id;
	whole.sequence_offset = leaving.sequence_offset + pool_disk_sequence(from->stack->pool) -
				pool_disk_sequence(to->stack->pool);
	if (disk_edit(from->stack->pool, from->disk, &leaving, error))
		return error->code;
	move->is_decided = disk_edit(to->stack->pool, to->disk, &whole, error) == 0;
	if (!move->is_decided)
		stay(move);
	return move->is_decided ? 0 : error->code;
}

static int switch_pools(struct move_job *move, struct pvfs_error *error)
{
	if (transfer_catch_up(&move->transfer, UINT64_MAX, error) || decide(move, error))
		return error->code;
	move->record->pool = move->target;
	move->record->disk = move->transfer.to.disk;
	move->record->move = (struct move_plan){ 0 };
	return 0;
}

static int switch_while_paused(struct move_job *move, struct pvfs_error *error)
{
	struct volume_record *record = move->record;
	struct transfer_side *to = &move->transfer.to;
	struct dispatcher dispatcher;

	if (dispatcher_open(&dispatcher, disk_layer(to->stack->pool, to->disk), to->drive,
			    &record->vm->sched, record->counters, error))
		return error->code;
	if (switch_pools(move, error)) {
		dispatcher_close(&dispatcher);
		return error->code;
	}

	struct volume_in_pool in_pool = volume_place(record);

	volume_rebase(record->volume, &in_pool, &dispatcher);
	return 0;
}

static int switch_while_closed(struct move_job *move, struct pvfs_error *error)
{
	if (volume_check_movable(move->record->volume, error))
		return error->code;
	volume_take_offline(move->record);
	return volume_reopen(move->record, switch_pools(move, error), error);
}

static int switch_over(struct move_job *move, struct pvfs_error *error)
{
	struct volume_record *record = move->record;

	follower_set_limit(&move->transfer.follower, UINT64_MAX);
	if (!record->volume)
		return pvfs_fail(error, -ENODEV, "volume '%s' is offline: %s", record->name,
				 record->why.text);
	if (!volumes_have_sockets())
		return switch_while_closed(move, error);
	if (volume_pause(record->volume, error))
		return error->code;

	int rc = switch_while_paused(move, error);

	if (record->disk->entry.state == DISK_LEAVING)
		volume_take_offline(record);
	else
		volume_resume(record->volume);
	return rc;
}

static void free_move(struct move_job *move)
{
	free((void *)move->transfer.snapshots.items);
	free((void *)move->transfer.arrivals.items);
	free(move);
}

static void run(void *argument)
{
	struct move_job *move = argument;
	struct transfer *transfer = &move->transfer;
	struct pool *from = transfer->from.stack->pool, *to = transfer->to.stack->pool;
	struct pvfs_error error;
	int rc = transfer_copy(transfer, &error) ?: close_in_and_lock(transfer, &error);
	bool has_lock = !rc;

	if (has_lock)
		rc = switch_over(move, &error);
	if (rc && rc != -ESHUTDOWN)
		give_up(move->record);
	transfer_stop(transfer);
	if (!move->is_decided)
		transfer_undo(transfer);
	to->loans--;
	if (move->is_decided && !departures_settle())
		reconcile_soon();
	job_end(&move->record->job, rc ? &error : NULL);
	if (has_lock) {
		inventory_take();
		fiber_unlock(&catalog.lock);
	}
	from->users--;
	to->users--;
	moves_under_way--;
	free_move(move);
}

static struct transfer_side side_in(const struct pool_record *pool, struct pool_disk *disk)
{
	return (struct transfer_side){ .stack = pool->stack,
				       .drive = pool->base.device ?: pool->stack->traits.drive,
				       .disk = disk };
}

static int prepare(struct move_job *move, uint64_t *bytes, struct pvfs_error *error)
{
	struct volume_record *record = move->record;
	struct transfer *transfer = &move->transfer;
	struct sched_policy policy = sched_vm_policy(&record->vm->sched);
	struct move_plan before = record->move;

	if (moves_under_way == MAX_MOVES)
		return pvfs_fail(error, -EBUSY, "%d moves are under way, which is the limit",
				 MAX_MOVES);
	if (!record->volume)
		return pvfs_fail(error, -ENODEV, "volume '%s' is offline: %s", record->name,
				 record->why.text);
	transfer->from = side_in(record->pool, record->disk);
	transfer->to = side_in(move->target, NULL);
	transfer->job = &record->job;
	sched_vm_set(&transfer->guest, &(struct sched_policy){ .priority = policy.priority,
							       .weight = policy.weight });
	if (volume_check_movable(record->volume, error) || transfer_plan(transfer, bytes, error))
		return error->code;
	record->move = (struct move_plan){ move->target->uuid, random_id() };
	if (state_save(error) == 0)
		return 0;
	record->move = before;
	return error->code;
}

static int begin(struct volume_record *record, struct pool_record *target, struct pvfs_error *error)
{
	struct move_job *move = memory_allocate(sizeof(*move));
	uint64_t bytes = 0;

	move->record = record;
	move->target = target;

	int rc = prepare(move, &bytes, error);

	if (!rc && fiber_start(run, move)) {
		give_up(record);
		rc = pvfs_fail(error, -ENOMEM, "out of memory");
	}
	if (rc) {
		free_move(move);
		return rc;
	}
	job_begin(&record->job, "move", target->name, record->name);
	record->job.total_bytes = bytes;
	record->pool->stack->pool->users++;
	target->stack->pool->users++;
	target->stack->pool->loans++;
	move->transfer.recalls = target->stack->pool->recalls;
	moves_under_way++;
	return 0;
}

static int keep_here(struct volume_record *record, bool force, struct pvfs_error *error)
{
	if (force && record->disk && record->disk->entry.state == DISK_LEAVING &&
	    departure_undo(record, error))
		return error->code;
	if (!disk_if_at_rest(record, error))
		return error->code;
	record->move = (struct move_plan){ 0 };
	return state_save(error);
}

int catalog_move_volume(const char *name, const char *pool, bool force, uint64_t *job,
			struct pvfs_error *error)
{
	struct volume_record *record = volume_record_find(name, error);
	struct pool_record *target = record ? pool_record_find(pool, error) : NULL;

	if (!target || !pool_if_online(target, error))
		return error->code;
	if (target == record->pool)
		return keep_here(record, force, error);
	if (!disk_if_at_rest(record, error) || begin(record, target, error))
		return error->code;
	*job = record->job.id;
	return 0;
}

void moves_resume(void)
{
	struct volume_record *record;
	struct pvfs_error error;

	TAILQ_FOREACH(record, &catalog.volumes, link) {
		if (!record->move.id || record->job.id || !record->volume || catalog.stopping)
			continue;

		struct pool_record *target = pool_record_with_uuid(&record->move.target);

		if (!target || target == record->pool) {
			give_up(record);
		} else if (target->stack && begin(record, target, &error)) {
			job_begin(&record->job, "move", target->name, record->name);
			job_end(&record->job, &error);
			give_up(record);
		}
	}
}

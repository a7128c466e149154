/* SPDX-License-Identifier: BSD-3-Clause */
#include "snapshots.h"

#include "drain.h"
#include "editing.h"
#include "log.h"
#include "reclaim.h"
#include "tracking.h"

#define WRITES_POLL_US 20

/* What guests must leave of the journal for an order, in records of theirs. */
#define ORDER_RECORDS (2 * sizeof(struct disk_record) / sizeof(struct change_record) + 1)
/* So many fit in what they always leave. */
#define SPARED_ORDERS 4

#define FOR_EACH_ORDER(order)                                                                      \
	for (struct snapshot_order * (order) = orders; (order) < orders + count; (order)++)
#define FOR_EACH_POOL(order) FOR_EACH_ORDER(order) if (is_first_of_pool(orders, order))

static bool is_first_of_pool(const struct snapshot_order *orders,
			     const struct snapshot_order *order)
{
	while (orders->pool != order->pool)
		orders++;
	return orders == order;
}

static bool is_loan(const struct snapshot_order *order)
{
	return order->entry.state == DISK_DRAFT;
}

/* A thick volume gives up its places, and must be sure of getting new ones. */
static int check_room(struct snapshot_order *orders, size_t count, struct pool *pool,
		      struct pvfs_error *error)
{
	uint64_t promised = 0;
	size_t disks = 0;

	FOR_EACH_ORDER(order)
	{
		const struct pool_disk *from = order->from;

		if (order->pool != pool)
			continue;
		disks++;
		if (edit_check_more(pool, disks, from, error) ||
		    (!is_loan(order) && edit_check_metadata(pool, disks, error)))
			return error->code;
		if (!from->entry.thin && !is_loan(order))
			promised += from->loans ? from->lent : from->map.owned;
	}
	return edit_check_room(pool, promised, error);
}

static void record(struct snapshot_order *order)
{
	struct pool *pool = order->pool;
	struct pool_disk *from = order->from;

	if (!is_loan(order))
		from->lent = 0;
	else if (from->loans++ == 0)
		from->lent = from->map.owned;
	pool->loans += is_loan(order);
	order->entry.read_only = true;
	memcpy(order->entry.vm, from->entry.vm, sizeof(order->entry.vm));
	memcpy(order->entry.origin, from->entry.name, sizeof(from->entry.name));
	order->made = edit_record_new(pool, order->entry, DISK_SNAPSHOT, from);
	order->from_id = from->id;
	if (!order->mark.id)
		return;

	struct disk_entry entry = from->entry;

	order->mark.generation = order->made->map.generation;
	order->mark.losses = (uint32_t)pool->metadata.header.body.losses;
	tracking_add_mark(&entry, order->mark);
	edit_record_entry(pool, from, &entry);
}

/* The volumes' writes wait only for those that are under way, and not for a commit. */
static int record_all(struct snapshot_order *orders, size_t count, struct pvfs_error *error)
{
	int rc = 0;

	FOR_EACH_ORDER(order)
	order->pool->records_promised += ORDER_RECORDS;
	FOR_EACH_POOL(order)
	{
		if (count > SPARED_ORDERS)
			log_commit(order->pool);
	}
	FOR_EACH_ORDER(order)
	order->from->is_frozen = true;
	FOR_EACH_ORDER(order)
	{
		while (drain_has_writes(order->pool, order->from) || order->from->claims)
			fiber_sleep(WRITES_POLL_US);
	}
	FOR_EACH_ORDER(order)
	order->pool->records_promised -= ORDER_RECORDS;
	FOR_EACH_POOL(order)
	rc = rc ?: check_room(orders, count, order->pool, error);
	FOR_EACH_ORDER(order)
	{
		if (!rc)
			record(order);
	}
	FOR_EACH_ORDER(order)
	order->from->is_frozen = false;
	return rc;
}

static int commit_all(struct snapshot_order *orders, size_t count, struct pvfs_error *error)
{
	FOR_EACH_POOL(order)
	{
		if (edit_commit(order->pool, error))
			return error->code;
	}
	return 0;
}

static void end_loan(const struct snapshot_order *order)
{
	struct pool_disk *from = contents_find(contents_of(order->pool), order->from_id);

	order->pool->loans--;
	if (from && --from->loans == 0)
		contents_account(contents_of(order->pool), from);
}

void snapshot_return(struct snapshot_order *order)
{
	fiber_lock(&order->pool->lock);
	edit_record_deletion(order->pool, order->made);
	fiber_unlock(&order->pool->lock);
	order->made = NULL;
	reclaim_deleted(order->pool);
	if (is_loan(order))
		end_loan(order);
}

int snapshots_take(struct snapshot_order *orders, size_t count, struct pvfs_error *error)
{
	/* So an export can save the data of a pool that cannot write. */
	bool must_last = !is_loan(orders) || orders->mark.id;
	uint64_t instant = random_id();
	int rc = 0;

	FOR_EACH_POOL(order)
	rc = edit_begin(order->pool, error) ?: rc;
	FOR_EACH_ORDER(order)
	order->entry.instant = order->entry.instant ?: instant;
	if (!rc || !must_last)
		rc = record_all(orders, count, error);
	if (!rc && must_last)
		rc = commit_all(orders, count, error);
	FOR_EACH_POOL(order)
	fiber_unlock(&order->pool->lock);
	FOR_EACH_ORDER(order)
	{
		if (rc && order->made)
			snapshot_return(order);
	}
	return rc;
}

int snapshot_roll_back(struct pool *pool, struct pool_disk *volume,
		       const struct pool_disk *snapshot, struct pvfs_error *error)
{
	union any_record rollback = { .rollback = { { RECORD_ROLLBACK, sizeof(rollback.rollback) },
						    volume->id,
						    snapshot->id } };
	int rc = edit_begin(pool, error);

	if (!rc) {
		log_record(pool, volume, &rollback);
		rc = edit_commit(pool, error);
	}
	fiber_unlock(&pool->lock);
	reclaim_deleted(pool);
	return rc;
}
